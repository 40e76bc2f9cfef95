// How a kernel reads its input and returns that input's gradient, a run of pixels at a time: [count, channels].
// With a BatchNorm, the kernel sees the norm's result. That is computed again for the backward pass, and so never
// reaches memory.
#pragma once
#include "batch_norm.h"

namespace fused {

struct Input {
  Map x, dx;
  BatchNorm* norm = nullptr;
  Map residual = {}, dresidual = {};  // the norm's

  bool WantsGradient() const { return dx.data || norm; }

  // Valid until this thread's next Read. A norm's result goes to `to`, if that is given.
  const float* Read(long first, long count, float* to = nullptr) const {
    static thread_local Scratch memory[3];
    const float* values = x.Read(first, count, memory[0]);
    if (!norm) return values;
    if (!to) to = memory[1].Get(count * x.channels);
    norm->Forward(values, residual.Read(first, count, memory[2]), count, to);
    return to;
  }

  // Where to compute a run's gradient before it is given to WriteGradient.
  float* GradientBuffer(long first, long count) const {
    static thread_local Scratch memory;
    return dx.Buffer(first, count, memory);
  }

  void WriteGradient(long first, long count, const float* gradient) const {
    if (!norm) return dx.Write(first, count, gradient);
    static thread_local Scratch memory[3];
    float *to = GradientBuffer(first, count),
          *dsum = dresidual.data ? dresidual.Buffer(first, count, memory[0]) : nullptr;
    norm->Backward(x.Read(first, count, memory[1]), residual.Read(first, count, memory[2]), count, gradient, to, dsum);
    dx.Write(first, count, to), dresidual.Write(first, count, dsum);
  }
};

}  // namespace fused
