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

  // Valid until this thread's next Read. It is in float32, unless the caller can also take bfloat16.
  Run Read(long first, long count, bool bfloat16 = false) const {
    static thread_local Scratch memory;
    if (!norm && (bfloat16 || !x.bfloat16)) return x.From(first);
    const Run to(memory.Get(count * x.channels), bfloat16);
    norm ? norm->Forward(x.From(first), residual.From(first), count, to)
         : Convert(x.From(first), count * x.channels, to);
    return to;
  }

  // Where to compute a run's gradient before it is given to WriteGradient.
  float* GradientBuffer(long first, long count) const {
    static thread_local Scratch memory;
    return dx.Buffer(first, count, memory);
  }

  void WriteGradient(long first, long count, const Run gradient) const {
    if (!norm) return dx.Write(first, count, gradient);
    const Run to = dx.data ? dx.From(first) : GradientBuffer(first, count);
    norm->Backward(x.From(first), residual.From(first), count, gradient, to, dresidual.From(first));
  }
};

}  // namespace fused
