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
        zeros_(channels),
        inverse_std_(channels, 1),
        scale_(inverse_std_),
        sums_(channels) {}

  // moments: [2, channels]; gamma, which may be null, and beta: [channels]
  void Normalise(const float* moments, float eps, const float* gamma, const float* beta) {
    mean_ = moments, beta_ = beta;
    for (long c = 0; c < channels_; ++c) {
      inverse_std_[c] = 1 / std::sqrt(moments[channels_ + c] + eps);
      scale_[c] = inverse_std_[c] * (gamma ? gamma[c] : 1);
    }
  }

  // The residual may be null.
  void Forward(const float* x, const float* residual, long count, float* y) const {
    ForEachSum(x, residual, count,
               [=](auto activation, long at, long, float, float sum) { y[at] = activation.Value(sum); });
  }

  // dresidual may be null, and dx may be dy.
  void Backward(const float* x, const float* residual, long count, const float* dy, float* dx, float* dresidual) {
    sums_.AddRun(count, [&, scale = scale_.data(), dsum = dresidual ? dresidual : dx](float* plain, float* weighted) {
      ForEachSum(x, residual, count, [=](auto activation, long at, long c, float centred, float sum) {
        const float gradient = activation.Back(sum, dy[at]);
        dsum[at] = gradient, dx[at] = gradient * scale[c];
        plain[c] += gradient, weighted[c] += gradient * centred;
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
  const float* OrZeros(const float* values) const { return values ? values : zeros_.data(); }

  // visit(activation, offset in the run, channel, x - mean, what the activation is given)
  template <class Visit>
  __attribute__((noinline)) void ForEachSum(const float* x, const float* residual, long count,
                                            const Visit visit) const {
    const float *mean = OrZeros(mean_), *scale = scale_.data(), *beta = OrZeros(beta_);
    const long channels = channels_;
    const auto run = [=](auto activation, auto has_residual) {
      for (long at = 0; at < count * channels; at += channels) {
#pragma omp simd
        for (long c = 0; c < channels; ++c) {
          const float centred = x[at + c] - mean[c], normalised = centred * scale[c] + beta[c];
          visit(activation, at + c, c, centred, has_residual ? normalised + residual[at + c] : normalised);
        }
      }
    };
    std::visit(
        [=](auto activation) { residual ? run(activation, std::true_type{}) : run(activation, std::false_type{}); },
        activation_);
  }

  const long channels_;
  const Activation activation_;
  std::vector<float> zeros_, inverse_std_, scale_;  // each [channels]
  const float *mean_ = nullptr, *beta_ = nullptr;
  ChannelSums sums_;  // of the gradient before the activation, and of its product with x - mean
};

}  // namespace fused
