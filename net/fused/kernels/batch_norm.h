// y = activation((x - mean) * scale + beta + residual), where scale = gamma / sqrt(variance + eps).
// It works on runs of pixels, [count, channels], so that a convolution can do it to the block that it has in the cache.
// The mean and the variance count as inputs of their own. output.h passes their gradients on to x.
#pragma once
#include "activations.h"
#include "channel_sums.h"

namespace fused {

class BatchNorm {
 public:
  // The activation alone.
  BatchNorm(long channels, Activation activation)
      : channels_(channels),
        activation_(activation),
        mean_(Period(channels)),
        beta_(mean_),
        scale_(mean_.size(), 1),
        inverse_std_(channels, 1),
        sums_(channels) {}

  // moments: [2, channels]; gamma, which may be null, and beta: [channels]
  void Normalise(const float* moments, float eps, const float* gamma, const float* beta) {
    for (long c = 0; c < channels_; ++c) {
      inverse_std_[c] = 1 / std::sqrt(moments[channels_ + c] + eps);
      scale_[c] = inverse_std_[c] * (gamma ? gamma[c] : 1);
    }
    mean_ = Repeated(moments, channels_), beta_ = Repeated(beta, channels_),
    scale_ = Repeated(scale_.data(), channels_);
  }

  // The residual may be absent.
  void Forward(const Run x, const Run residual, long count, const Run y) const {
    ForEachSum(x, residual, count, y.bfloat16, [=](auto activation, auto is_usual, long, auto down) FUSED_INLINE {
      down([&](long at, long lanes, Vector, Vector sum)
               FUSED_INLINE { Known(is_usual, y).Store(at, activation.Value(sum), lanes); });
    });
  }

  // dresidual may be absent, and dx may be dy.
  void Backward(const Run x, const Run residual, long count, const Run dy, const Run dx, const Run dresidual) {
    sums_.AddRun(count, [&, scales = scale_.data()](float* plain_sums, float* weighted_sums) {
      ForEachSum(x, residual, count, dy.bfloat16 || dx.bfloat16,
                 [=](auto activation, auto is_usual, long c, auto down) FUSED_INLINE {
                   const Vector scale = At(scales + c);
                   Vector plain = {}, weighted = {};
                   down([&](long at, long lanes, Vector centred, Vector sum) FUSED_INLINE {
                     const Vector gradient = activation.Back(sum, Known(is_usual, dy).Load(at, lanes));
                     if (!is_usual && dresidual.data) dresidual.Store(at, gradient, lanes);
                     Known(is_usual, dx).Store(at, gradient * scale, lanes);
                     plain += gradient, weighted += gradient * centred;
                   });
                   At(plain_sums + c) += plain, At(weighted_sums + c) += weighted;
                 });
    });
  }

  // After Backward on all pixels. Each may be null.
  void StoreGradients(float* dgamma, float* dbeta, float* dmoments) const {
    for (long c = 0; c < channels_; ++c) {
      const double plain = sums_.First(c), weighted = sums_.Second(c) * inverse_std_[c];
      if (dbeta) dbeta[c] = plain;
      if (dgamma) dgamma[c] = weighted;
      if (dmoments) dmoments[c] = -scale_[c] * plain;
      if (dmoments) dmoments[channels_ + c] = -0.5 * scale_[c] * inverse_std_[c] * weighted;
    }
  }

 private:
  // The usual case, in float32 and without a residual, has loops of its own that test nothing.
  FUSED_INLINE static Run Known(bool is_usual, const Run run) { return is_usual ? Run(run.data) : run; }

  // As ForEachColumn, with visit(activation, whether it is the usual case, offset in the period, down), and then
  // each(offset in the run, lanes, x - mean, what the activation is given).
  template <class Visit>
  void ForEachSum(const Run x, const Run residual, long count, bool visits_bfloat16, const Visit visit) const {
    const float *means = mean_.data(), *scales = scale_.data(), *betas = beta_.data();
    const auto run = [&](auto activation, auto is_usual) {
      ForEachColumn(count * channels_, mean_.size(), [=](long c, auto down) FUSED_INLINE {
        const Vector mean = At(means + c), scale = At(scales + c), beta = At(betas + c);
        visit(activation, is_usual, c, [&](auto each) FUSED_INLINE {
          down([&](long at, long lanes) FUSED_INLINE {
            const Vector centred = Known(is_usual, x).Load(at, lanes) - mean, normalised = centred * scale + beta;
            each(at, lanes, centred, !is_usual && residual.data ? normalised + residual.Load(at, lanes) : normalised);
          });
        });
      });
    };
    const bool is_usual = !residual.data && !x.bfloat16 && !visits_bfloat16;
    std::visit(
        [&](auto activation) { is_usual ? run(activation, std::true_type{}) : run(activation, std::false_type{}); },
        activation_);
  }

  const long channels_;
  const Activation activation_;
  std::vector<float> mean_, beta_, scale_;  // each [Period(channels)]
  std::vector<float> inverse_std_;          // [channels]
  ChannelSums sums_;                        // of the gradient before the activation, and of its product with x - mean
};

}  // namespace fused
