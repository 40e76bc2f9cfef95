// The activations that are computed along with another layer.
#pragma once
#include <cmath>
#include <map>
#include <string>
#include <variant>

#include "vectors.h"

namespace fused {

// e^x as 2^n e^rest, to a few parts in 10^7. A call to libm would cost more than the rest of its loop.
inline float Exp(float x) {
  x = x < -40 ? -40 : x > 40 ? 40 : x;  // or products would reach the slow denormal numbers
  const float rounder = 0x1.8p23f, shifted = x * 1.44269504f + rounder;  // leaves n in the lowest bits
  const float rest = x - (shifted - rounder) * 0.693147181f;
  const float series =
      1 +
      rest * (1 + rest * (1 / 2.f + rest * (1 / 6.f + rest * (1 / 24.f + rest * (1 / 120.f + rest * (1 / 720.f))))));
  return series * BitCast<float>((BitCast<unsigned>(shifted) + 127) << 23);
}

inline float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }

// Value(x), and Back(x, dy) for the gradient of x. Each passes a NaN on.
struct Identity {
  static float Value(float x) { return x; }
  static float Back(float, float dy) { return dy; }
};
struct Relu {
  static float Value(float x) { return x < 0 ? 0 : x; }
  static float Back(float x, float dy) { return x > 0 ? dy : 0; }
};
struct Gelu {
  static float Density(float x) { return 0.39894228f * Exp(-0.5f * x * x); }
  // The normal distribution function, to 1e-7 (Abramowitz and Stegun, 26.2.17).
  static float Cdf(float x, float density) {
    const float t = 1 / (1 + 0.2316419f * std::abs(x));
    const float tail =
        density * t * (0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.8212560f + t * 1.3302744f))));
    return x < 0 ? tail : 1 - tail;
  }
  static float Value(float x) { return x * Cdf(x, Density(x)); }
  static float Back(float x, float dy) {
    const float density = Density(x);
    return dy * (Cdf(x, density) + x * density);
  }
};
struct Relu6 {
  static float Value(float x) { return x < 0 ? 0 : x > 6 ? 6 : x; }
  static float Back(float x, float dy) { return x < 0 ? 0 : x > 6 ? 0 : dy; }
};
struct Swish {
  static float Value(float x) { return x * Sigmoid(x); }
  static float Back(float x, float dy) {
    const float soft = Sigmoid(x);
    return dy * soft * (1 + x * (1 - soft));
  }
};
struct HardSwish {
  static float Value(float x) { return x * Relu6::Value(x + 3) * (1 / 6.f); }
  static float Back(float x, float dy) { return x <= -3 ? 0 : x >= 3 ? dy : dy * (x * (1 / 3.f) + 0.5f); }
};

using Activation = std::variant<Identity, Relu, Relu6, Gelu, Swish, HardSwish>;

inline void Activate(const Activation& activation, float* values, long size) {
  const auto run = [=](auto function) {
#pragma omp simd simdlen(4 * kLanes)  // GELU is a long chain, so several vectors must be under way
    for (long i = 0; i < size; ++i) values[i] = function.Value(values[i]);
  };
  std::visit(run, activation);
}

inline Activation ActivationNamed(const std::string& name) {
  static const std::map<std::string, Activation> known = {{"", Identity{}},   {"relu", Relu{}},
                                                          {"relu6", Relu6{}}, {"gelu", Gelu{}},
                                                          {"swish", Swish{}}, {"hard_swish", HardSwish{}}};
  return known.at(name);
}

}  // namespace fused
