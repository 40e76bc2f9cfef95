// The operators for every layer but convolutions and BatchNorm.
#include "calls.h"
#include "gates.h"
#include "layer_norm.h"
#include "pooling.h"
#include "self_attention.h"

namespace fused {
namespace {

// The mask before its sigmoid, and the trunk.
struct Gating : Layer {
  static void Forward(const Call& c) {
    c.WithOutput([&](Output& output) { Gate(c.In("mask"), c.In("trunk"), output); });
  }
  static void Backward(const Call& c) {
    c.WithGradient([&](OutputGradient& dy) {
      GateBackward(c.In("mask"), c.In("trunk"), dy, c.Gradient("mask"), c.Gradient("trunk"));
    });
  }
};

struct Scaling : Layer {
  static void Forward(const Call& c) { Scale(c.In("x"), c.In("factors"), c.In("residual"), c.Y()); }
  static void Backward(const Call& c) {
    ScaleBackward(c.In("x"), c.In("factors"), c.DY(), c.Gradient("x"), c.Gradient("factors").data);
    ForEachRun(c.DY(), [dy = c.DY(), dresidual = c.Gradient("residual")](long first, long count) {
      dresidual.Write(first, count, dy.Pixel(first));
    });
  }
};

struct MaxPooling : Layer {
  static void Forward(const Call& c) {
    c.WithOutput([&](Output& output) { MaxPool(c.In("x"), c.GetWindow(), output); });
  }
  static void Backward(const Call& c) {
    if (const Map dx = c.Gradient("x"); dx.data)
      c.WithGradient([&](OutputGradient& dy) { MaxPoolBackward(c.In("x"), c.GetWindow(), dy, dx); });
  }
};

struct MeanPooling : Layer {
  static void Forward(const Call& c) { MeanPool(c.In("x"), c.Y()); }
  static void Backward(const Call& c) {
    if (c.Gradient("x").data) MeanPoolBackward(c.DY(), c.Gradient("x"));
  }
};

struct Resizing : Layer {
  static void Forward(const Call& c) {
    c.WithOutput([&](Output& output) { Resize(c.In("x"), c.Y()).Forward(output); });
  }
  static void Backward(const Call& c) {
    if (const Map dx = c.Gradient("x"); dx.data)
      c.WithGradient([&](OutputGradient& dy) { Resize(dx, c.Y()).Backward(dy, dx); });
  }
};

struct LayerNorming : Layer {
  static LayerNorm Of(const Call& c) { return {c.In("x"), c.In("gamma").data, c.In("beta").data, float(c["eps"])}; }
  static void Forward(const Call& c) { Of(c).Forward(c.Y()); }
  static void Backward(const Call& c) {
    Of(c).Backward(c.DY(), c.Gradient("x"), c.Gradient("gamma").data, c.Gradient("beta").data);
  }
};

struct Attending : Layer {
  static SelfAttention Of(const Call& c) {
    return {c.In("query"), c.In("key"), c.In("value"), c.Int("heads"), float(c["scale"]), bool(c["bfloat16"])};
  }
  static void Forward(const Call& c) { Of(c).Forward(c.Y()); }
  static void Backward(const Call& c) {
    Of(c).Backward(c.DY(), c.Gradient("query"), c.Gradient("key"), c.Gradient("value"));
  }
};

}  // namespace

void RegisterLayers() {
  Register<Gating>("fused_gate");
  Register<Scaling>("fused_scale");
  Register<MaxPooling>("fused_max_pool");
  Register<MeanPooling>("fused_mean_pool");
  Register<Resizing>("fused_resize");
  Register<LayerNorming>("fused_layer_norm");
  Register<Attending>("fused_self_attention");
}

}  // namespace fused
