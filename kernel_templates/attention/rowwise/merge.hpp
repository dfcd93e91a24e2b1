#pragma once

#include "attention/rowwise/row.hpp"

namespace structjit::kernels {

/// Joins one query's results for disjoint sets of keys, by a softmax of their log-sum-exps.
template <class Config>
class MergeRow {
 public:
  using Arguments = MergePartsArguments;

  static void run_row(const Arguments& arguments, i64 row) {
    const MergeRow own(arguments, row);
    if constexpr (Config::kBackward) {
      own.backward();
    } else {
      own.forward();
    }
  }

 private:
  using Data = typename Config::Data;
  static constexpr int kPack = Config::kPack;
  using Values = Vector<float, kPack>;
  static constexpr int kStep = rowwise::kRowThreads * kPack;

  MergeRow(const Arguments& arguments, i64 row)
      : arguments_(arguments),
        batch_(row / arguments.queries / arguments.heads),
        head_(row / arguments.queries - batch_ * arguments.heads),
        query_(row % arguments.queries) {
    for (i64 part = 0; part < arguments.parts; ++part) peak_ = largest(peak_, lse_of(part));
    for (i64 part = 0; part < arguments.parts; ++part)
      if (!is_empty(part)) total_ += relative_to_peak(part);
  }

  void forward() const {
    // The packs that share one evaluation of a part's weight.
    constexpr int kHeld = 16 / rowwise::kRowThreads;
    const Arguments& own = arguments_;
    for (i64 first = rowwise::thread_in_row() * kPack; first < own.width; first += kHeld * kStep) {
      const auto for_each_pack = [&](const auto& visit) {
#pragma unroll
        for (int i = 0; i < kHeld; ++i)
          if (first + i * kStep < own.width) visit(i, first + i * kStep);
      };
      Values sums[kHeld];
      for_each_pack([&](int i, i64) { sums[i] = Values(0.0F); });
      for (i64 part = 0; part < own.parts; ++part) {
        if (is_empty(part)) continue;
        const Values weight(weight_of(part));
        for_each_pack([&](int i, i64 at) {
          sums[i] = multiply_add(weight, load(own.outs, part, at), sums[i]);
        });
      }
      for_each_pack([&](int i, i64 at) { store(own.out, 0, at, sums[i]); });
    }
    if (own.lse.data != nullptr && rowwise::thread_in_row() == 0)
      *address<float>(own.lse, 0) = peak_ + rowwise::logarithm(total_);
  }

  /// dL_c = w_c (dL + do . o_c - do . o). The last term is the weighted mean of the one before, so
  /// the rounded output is not needed.
  void backward() const {
    const Arguments& own = arguments_;
    const bool writes_lses = own.grad_lses.data != nullptr && rowwise::thread_in_row() == 0;
    float mean = 0;
    for (i64 part = 0; part < own.parts; ++part) {
      const bool empty = is_empty(part);
      const float weight = empty ? 0 : weight_of(part);
      Values products(0.0F);
      for (i64 at = rowwise::thread_in_row() * kPack; at < own.width; at += kStep) {
        const Values grad = empty ? Values(0.0F) : load(own.out, 0, at);
        if (own.grad_lses.data != nullptr && !empty)
          products = multiply_add(grad, load(own.outs, part, at), products);
        if (own.grad_outs.data != nullptr) store(own.grad_outs, part, at, grad * Values(weight));
      }
      float dot = 0;
#pragma unroll
      for (int i = 0; i < kPack; ++i) dot += products[i];
      dot = rowwise::sum_over_threads(dot);
      mean += weight * dot;
      if (writes_lses) *address<float>(own.grad_lses, part) = dot;
    }
    if (!writes_lses) return;
    const float grad_lse = own.lse.data != nullptr ? *address<float>(own.lse, 0) : 0;
    for (i64 part = 0; part < own.parts; ++part) {
      float& grad = *address<float>(own.grad_lses, part);
      grad = is_empty(part) ? 0 : weight_of(part) * (grad - mean + grad_lse);
    }
  }

  template <class T>
  T* address(const Parts& tensor, i64 part, i64 at = 0) const {
    return rowwise::row_of<T>(tensor, batch_, head_, query_) + part * tensor.part_stride +
           at * tensor.strides[3];
  }
  Values load(const Parts& tensor, i64 part, i64 at) const {
    return rowwise::load<kPack>(address<Data>(tensor, part, at));
  }
  void store(const Parts& tensor, i64 part, i64 at, Values values) const {
    rowwise::store<kPack>(address<Data>(tensor, part, at), values);
  }

  float lse_of(i64 part) const { return *address<float>(arguments_.lses, part); }
  /// It saw no key. Its output is not read.
  bool is_empty(i64 part) const { return lse_of(part) == -infinity(); }
  float relative_to_peak(i64 part) const {
    return exponential(Vector<float, 1>(lse_of(part) - peak_))[0];
  }
  float weight_of(i64 part) const { return relative_to_peak(part) / total_; }

  const Arguments& arguments_;
  i64 batch_;
  i64 head_;
  i64 query_;
  float peak_ = -infinity();
  float total_ = 0;
};

template <class Config>
using MergeParts = rowwise::EachRow<MergeRow<Config>>;

}  // namespace structjit::kernels
