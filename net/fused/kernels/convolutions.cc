// The operators for convolutions, and for the BatchNorm and activation that one of them can take in.
#include "calls.h"
#include "depthwise.h"
#include "direct.h"
#include "groups.h"
#include "winograd.h"

namespace fused {
namespace {

// x and perhaps a residual; unless it is an activation alone, also gamma, beta and the running mean and variance.
// The operator that computed x may have gathered its `moments`.
struct Norm : Layer {
  // The mean and the variance that were used.
  static Shape SavedShape(const Shape& x, unsigned) { return {2, x.back()}; }

  static void FindStatistics(const Call& c) {
    if (!c.Has("mean")) return;
    const Map x = c.In("x");
    float *mean = c.Saved(), *variance = mean + x.channels;
    float *running_mean = c.In("mean").data, *running_variance = c.In("variance").data;
    if (c["fixed"])
      return std::copy_n(running_mean, x.channels, mean), void(std::copy_n(running_variance, x.channels, variance));
    if (c.Has("moments")) {
      std::copy_n(c.In("moments").data, 2 * x.channels, mean);
    } else {
      Moments moments(x.channels);
      ForEachRun(x, [&](long first, long count) { moments.Add(count, x.From(first)); });
      moments.Store(mean);
    }
    const float fraction = 1 - c["momentum"];
    for (long i = 0; i < x.channels; ++i) {
      running_mean[i] += fraction * (mean[i] - running_mean[i]);
      running_variance[i] += fraction * (variance[i] - running_variance[i]);
    }
  }

  static BatchNorm Of(const Call& c) {
    BatchNorm norm(c.In("x").channels, ActivationNamed(c.Text("activation")));
    if (c.Has("mean"))
      norm.Normalise(c.Saved(), c["eps"], c["scales"] ? c.In("gamma").data : nullptr, c.In("beta").data);
    return norm;
  }

  // Moments that were not an input pass their gradient on to x here, in one more pass over the map.
  static void FinishBackward(const Call& c, const BatchNorm& norm) {
    const Map dx = c.Gradient("x");
    const bool passes_again = dx.data && c.Has("mean") && !c["fixed"] && !c.Has("moments");
    std::vector<float> dmoments(2 * dx.channels);
    norm.StoreGradients(c.Gradient("gamma").data, c.Gradient("beta").data,
                        passes_again ? dmoments.data() : c.Gradient("moments").data);
    if (!passes_again) return;
    OutputGradient whole(c.In("x"), {dx}, c.Saved(), dmoments.data(), dx);
    ForEachRun(dx, [&](long first, long count) { whole.Take(first, count); });
  }

  static void Forward(const Call& c) {
    FindStatistics(c);
    const BatchNorm norm = Of(c);
    const Map x = c.In("x"), residual = c.In("residual");
    c.WithOutput([&](Output& output) {
      ForEachRun(x, [&](long first, long count) {
        float* values = output.Buffer(first, count);
        norm.Forward(x.From(first), residual.From(first), count, values), output.Write(first, count, values);
      });
    });
  }

  static void Backward(const Call& c) {
    BatchNorm norm = Of(c);
    const Input input{c.In("x"), c.Gradient("x"), &norm, c.In("residual"), c.Gradient("residual")};
    c.WithGradient([&](OutputGradient& dy) {
      ForEachRun(input.x, [&](long first, long count) { input.WriteGradient(first, count, dy.Take(first, count)); });
    });
    FinishBackward(c, norm);
  }
};

long Groups(const Call& c) { return std::max(c.Int("groups"), 1L); }

// run(the method for an input of this shape). Each has PackedSize, PackFilters, Forward and Backward.
template <class Work>
void WithMethod(const Call& c, const Map& x, long out, Work run, float* winners = nullptr) {
  const Window window = c.GetWindow();
  if (c.Has("depthwise")) return run(DepthwiseConvolution(out, window));
  const long in = x.channels, groups = Groups(c);
  const auto run_with = [&](const auto& method, long merged) {
    merged == groups ? run(method) : run(MergedGroups(method, in, out, window.height * window.width, groups, merged));
  };
  if (!winograd::Convolution::Suits(in, out, window))
    return run_with(DirectConvolution(in, out, window, c.Has("bfloat16")), 1);
  const long whole_vectors = std::lcm(in / groups, kLanes),
             merged = in == out && in % whole_vectors == 0 ? in / whole_vectors : 1;
  run_with(winograd::Convolution(x, out, merged, winners), merged);
}

// For predicting: the filters [out, in, height, width] and perhaps a bias, as one array that a Convolution takes for
// `packed`: the bias, padded to whole panels, and then the filters in its method's layout.
// Either `factors` or a BatchNorm's fixed statistics, which follow the convolution, are folded into both.
struct Packing {
  static long BiasSize(long out) { return RoundUp(out, kPanelColumns); }

  static Shape OutputShape(const Call& c, const Shape& filters) {
    long size = BiasSize(filters[0]);
    WithMethod(c, {nullptr, 1, 1, 1, filters[1] * Groups(c)}, filters[0],
               [&](const auto& method) { size += method.PackedSize(); });
    return {unsigned(size)};
  }

  static void Forward(const Call& c) {
    static thread_local Scratch memory;
    const auto& shape = c.inputs[0].shape;
    const long out = shape[0], size = c.inputs[0].size() / out;
    const float *filters = c.In("filters").data, *bias = c.In("bias").data, *factors = c.In("factors").data;
    const float *mean = c.In("running_mean").data, *variance = c.In("running_variance").data, *beta = c.In("beta").data;
    const float *gamma = c["scales"] ? c.In("gamma").data : nullptr, eps = c["eps"];
    float *packed = c.Y().data, *scaled = memory.Get(out * size);
    for (long o = 0; o < out; ++o) {
      const float factor = mean ? (gamma ? gamma[o] : 1) / std::sqrt(variance[o] + eps) : factors ? factors[o] : 1;
      ForEachOf(1, size, [=](long at, long) { scaled[o * size + at] = filters[o * size + at] * factor; });
      packed[o] = ((bias ? bias[o] : 0) - (mean ? mean[o] : 0)) * factor + (mean ? beta[o] : 0);
    }
    WithMethod(c, {nullptr, 1, 1, 1, shape[1] * Groups(c)}, out,
               [&](const auto& method) { method.PackFilters(scaled, packed + BiasSize(out)); });
  }

  static void Backward(const Call&) { throw std::logic_error("this graph was rewritten for predicting alone"); }
};

// x, and either `packed` or the filters [out, in / groups, height, width] and perhaps a bias. Unless it is `depthwise`,
// it may add a residual of the output's shape.
struct Convolution : Layer {
  static void Forward(const Call& c, BatchNorm* norm = nullptr, float* winners = nullptr) {
    static thread_local Scratch memory;
    const Input input{c.In("x"), {}, norm};
    const long out = c.Y().channels;
    const auto run = [&](const auto& method) {
      float* packed = c.In("packed").data;
      float* weights = packed ? packed + Packing::BiasSize(out) : memory.Get(method.PackedSize());
      if (!packed) method.PackFilters(c.In("filters").data, weights);
      const float* bias = packed ? packed : c.In("bias").data;
      c.WithOutput([&](Output& output) { method.Forward(input, weights, bias, output); }, "residual");
    };
    WithMethod(c, input.x, out, run, winners);
  }

  static void Backward(const Call& c, BatchNorm* norm = nullptr, float* winners = nullptr) {
    const Input input{c.In("x"), c.Gradient("x"), norm};
    float *filters = c.In("filters").data, *dfilters = c.Gradient("filters").data;
    const auto run = [&](const auto& method) {
      c.WithGradient([&](OutputGradient& dy) { method.Backward(input, filters, dy, dfilters); }, "residual");
    };
    WithMethod(c, input.x, c.Y().channels, run, winners);
  }
};

// A Norm and then a pointwise or Winograd Convolution, with the inputs of both. The residual is the convolution's.
struct NormConvolution : Norm {
  static void Forward(const Call& c) {
    FindStatistics(c);
    BatchNorm norm = Of(c);
    Convolution::Forward(c, &norm);
  }
  static void Backward(const Call& c) {
    BatchNorm norm = Of(c);
    Convolution::Backward(c, &norm);
    FinishBackward(c, norm);
  }
};

// A Winograd Convolution and then a 2 x 2 max-pool.
struct PooledConvolution : Layer {
  // The pool's winners, for each tile and channel.
  static Shape SavedShape(const Shape& x, unsigned channels) {
    return {x[0], unsigned(winograd::TilesAlong(x[1])), unsigned(winograd::TilesAlong(x[2])), channels};
  }
  static void Forward(const Call& c) { Convolution::Forward(c, nullptr, c.Saved()); }
  static void Backward(const Call& c) { Convolution::Backward(c, nullptr, c.Saved()); }
};

}  // namespace

void RegisterConvolutions() {
  Register<Norm, 2>("fused_norm");
  Register<Packing>("fused_pack");
  Register<Convolution>("fused_convolution");
  Register<Convolution>("fused_depthwise");
  Register<NormConvolution, 2>("fused_norm_convolution");
  Register<PooledConvolution, 2>("fused_convolution_pool");
}

}  // namespace fused
