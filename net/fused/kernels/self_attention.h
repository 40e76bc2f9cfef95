// For each image and head, y = softmax(scale * query key') value. The probabilities are computed again for the backward
// pass, a block of queries at a time, and so never reach memory.
//   query, key, value, y: [images, 1, tokens, heads * width]      probabilities: [kBlock queries, tokens]
#pragma once
#include "activations.h"
#include "matmul.h"

namespace fused {

struct SelfAttention {
  Map query, key, value;
  long heads;
  float scale;
  bool bfloat16;

  void Forward(const Map& y) const {
    ParallelFor(query.images * heads, [&](long, long first, long end) {
      static thread_local Scratch keys_memory, values_memory;
      for (long head = first; head < end; ++head) {
        const Panels keys = Pack(Of(key, head).Transposed(), keys_memory, bfloat16);
        const Panels values = Pack(Of(value, head), values_memory, bfloat16);
        for (long at = 0; at < query.width; at += kBlock)
          Multiply(Probabilities(Of(query, head).Rows(at, kBlock), keys), values, Into(y, head).From(at, 0));
      }
    });
  }

  void Backward(const Map& dy, const Map& dquery, const Map& dkey, const Map& dvalue) const {
    ParallelFor(query.images * heads, [&](long, long first, long end) {
      static thread_local Scratch memory[5];
      for (long head = first; head < end; ++head) {
        const Panels keys = Pack(Of(key, head).Transposed(), memory[0], bfloat16);
        const Panels key_rows = Pack(Of(key, head), memory[1], bfloat16);
        const Panels values = Pack(Of(value, head).Transposed(), memory[2], bfloat16);
        for (long at = 0; at < query.width; at += kBlock) {
          const Matrix queries = Of(query, head).Rows(at, kBlock), gradient = Of(dy, head).Rows(at, kBlock);
          const Matrix probabilities = Probabilities(queries, keys);
          Matrix dscores = probabilities;
          float* rows = memory[3].Get(kBlock * probabilities.row_step);
          dscores.data = rows;
          Multiply(gradient, values, {rows, nullptr, probabilities.row_step});
          for (long i = 0; i < probabilities.rows; ++i)
            BackThroughSoftmax(probabilities.Rows(i, 1).data, rows + i * probabilities.row_step);
          if (dquery.data) Multiply(dscores, key_rows, Into(dquery, head).From(at, 0));
          if (dkey.data) Multiply(dscores.Transposed(), Pack(queries, memory[4], bfloat16), Into(dkey, head, at > 0));
          if (dvalue.data)
            Multiply(probabilities.Transposed(), Pack(gradient, memory[4], bfloat16), Into(dvalue, head, at > 0));
        }
      }
    });
  }

  static constexpr long kBlock = 132;  // queries

  // [tokens, width]. The heads are counted through all images.
  Matrix Of(const Map& map, long head) const {
    return {Into(map, head).data, map.width, map.channels / heads, map.channels, 1};
  }

  Target Into(const Map& map, long head, bool adding = false) const {
    float* data = map.Pixel(head / heads, 0, 0) + head % heads * (map.channels / heads);
    return {data, adding ? data : nullptr, map.channels};
  }

  Matrix Probabilities(const Matrix& queries, const Panels& keys) const {
    static thread_local Scratch memory;
    const long tokens = key.width, step = Spaced(RoundUp(tokens, kLanes));
    float* probabilities = memory.Get(kBlock * step);
    Multiply(queries, keys, {probabilities, nullptr, step});
    for (float* row = probabilities; row < probabilities + queries.rows * step; row += step) {
      float highest = scale * row[0], total = 0;
#pragma omp simd reduction(max : highest)
      for (long j = 0; j < tokens; ++j) row[j] *= scale, highest = row[j] > highest ? row[j] : highest;
#pragma omp simd reduction(+ : total)
      for (long j = 0; j < tokens; ++j) row[j] = Exp(row[j] - highest), total += row[j];
      ForEachOf(1, tokens, [row, inverse = 1 / total](long, long j) { row[j] *= inverse; });
    }
    return {probabilities, queries.rows, tokens, step, 1};
  }

  // The gradient of one query's probabilities becomes that of its scores. Both are [tokens].
  void BackThroughSoftmax(const float* probabilities, float* gradient) const {
    const long tokens = key.width;
    float mean = 0;
#pragma omp simd reduction(+ : mean)
    for (long j = 0; j < tokens; ++j) mean += probabilities[j] * gradient[j];
    ForEachOf(1, tokens,
              [=, scale = scale](long, long j) { gradient[j] = scale * probabilities[j] * (gradient[j] - mean); });
  }
};

}  // namespace fused
