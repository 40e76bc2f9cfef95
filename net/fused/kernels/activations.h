// The activations that are computed along with another layer.
#pragma once
#include <cmath>
#include <map>
#include <string>
#include <variant>

#include "vectors.h"

namespace fused {

// 2^x as 2^n 2^rest, to two parts in 10^7, for an x between -120 and 120. A call to libm would cost more than the rest
// of its loop. The polynomials here are minimax fits.
template <class T>
FUSED_INLINE inline T Exp2(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, unsigned, Words>;
  const float rounder = 0x1.8p23f + 127;
  const T shifted = x + rounder, rest = x - (shifted - rounder);  // the lowest bits of `shifted` are 2^n's exponent
  const T power =
      1 + rest * (0.693146978f +
                  rest * (0.24022242f + rest * (0.0555073377f + rest * (0.00967152039f + rest * 0.00132647461f))));
  return power * BitCast<T>(BitCast<Bits>(shifted) << 23);
}

template <class T>
FUSED_INLINE inline T Exp(T x) {
  x = x < -40 ? -40 : x;  // or products would reach the slow denormal numbers
  return Exp2((x > 40 ? 40 : x) * 1.44269504f);
}

template <class T>
FUSED_INLINE inline T Sigmoid(T x) {
  return 1 / (1 + Exp(-x));
}

// Value(x) of a number or a vector, and Back(x, dy) for the gradient of x. Each passes a NaN on.
struct Identity {
  template <class T>
  FUSED_INLINE static T Value(T x) {
    return x;
  }
  FUSED_INLINE static Vector Back(Vector, Vector dy) { return dy; }
};
struct Relu {
  template <class T>
  FUSED_INLINE static T Value(T x) {
    return x < 0 ? 0 : x;
  }
  FUSED_INLINE static Vector Back(Vector x, Vector dy) { return x > 0 ? dy : 0; }
};
// relu(x) - |x| Q(|x|), to 2e-7, where Q is the normal distribution's tail. Its logarithm is nearly a polynomial.
struct Gelu {
  static constexpr float kLog2OfTail[] = {-0.999999464f,  -1.15113282f,     -0.458992392f,  -0.0531075373f,
                                          0.00788043905f, -0.000707477622f, 2.59650751e-05f};

  template <class T>
  FUSED_INLINE static T Distance(T x) {
    const T distance = x < 0 ? -x : x;
    return distance > 6 ? 6 : distance;  // the tail is 1e-9 there
  }
  template <class T>
  FUSED_INLINE static T Tail(T t) {
    constexpr auto& c = kLog2OfTail;
    return Exp2(c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * (c[5] + t * c[6]))))));
  }
  template <class T>
  FUSED_INLINE static T Value(T x) {
    return Relu::Value(x) - Distance(x) * Tail(Distance(x));
  }
  FUSED_INLINE static Vector Back(Vector x, Vector dy) {
    constexpr auto& c = kLog2OfTail;
    const Vector t = Distance(x);
    const Vector slope = c[1] + t * (2 * c[2] + t * (3 * c[3] + t * (4 * c[4] + t * (5 * c[5] + t * (6 * c[6])))));
    const Vector below_zero = Tail(t) * (1 + 0.693147181f * t * slope);
    return dy * (x < 0 ? below_zero : 1 - below_zero);
  }
};
struct Relu6 {
  template <class T>
  FUSED_INLINE static T Value(T x) {
    return x < 0 ? 0 : x > 6 ? 6 : x;
  }
  FUSED_INLINE static Vector Back(Vector x, Vector dy) { return x < 0 ? 0 : x > 6 ? 0 : dy; }
};
struct Swish {
  template <class T>
  FUSED_INLINE static T Value(T x) {
    return x * Sigmoid(x);
  }
  FUSED_INLINE static Vector Back(Vector x, Vector dy) {
    const Vector soft = Sigmoid(x);
    return dy * soft * (1 + x * (1 - soft));
  }
};
struct HardSwish {
  template <class T>
  FUSED_INLINE static T Value(T x) {
    return x * Relu6::Value(x + 3) * (1 / 6.f);
  }
  FUSED_INLINE static Vector Back(Vector x, Vector dy) {
    return x <= -3 ? 0 : x >= 3 ? dy : dy * (x * (1 / 3.f) + 0.5f);
  }
};

using Activation = std::variant<Identity, Relu, Relu6, Gelu, Swish, HardSwish>;

// values = activation(values + residual), where there is one. Both are [size].
inline void Activate(const Activation& activation, float* values, const float* residual, long size) {
  const auto run = [=](auto function, auto adds) {
#pragma omp simd simdlen(4 * kLanes)  // GELU is a long chain, so several vectors must be under way
    for (long i = 0; i < size; ++i) values[i] = function.Value(adds ? values[i] + residual[i] : values[i]);
  };
  std::visit([=](auto function) { residual ? run(function, std::true_type{}) : run(function, std::false_type{}); },
             activation);
}

inline Activation ActivationNamed(const std::string& name) {
  static const std::map<std::string, Activation> known = {{"", Identity{}},   {"relu", Relu{}},
                                                          {"relu6", Relu6{}}, {"gelu", Gelu{}},
                                                          {"swish", Swish{}}, {"hard_swish", HardSwish{}}};
  return known.at(name);
}

}  // namespace fused
