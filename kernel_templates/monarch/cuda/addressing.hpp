#pragma once

#include "kit/epilogue/user_epilogue.hpp"
#include "kit/gemm/arguments.hpp"
#include "kit/numbers.hpp"

// How the kernels finish a feature of one of their matrices.
namespace structjit::kernels {

template <class Data>
Wide<Data> bias_of(const Matrices& bias, u32 matrix, u32 feature) {
  if (bias.data == nullptr) return Wide<Data>(0);
  return read_element<Data>(bias.data, bias.offset(matrix, 0, feature), false);
}

/// Any epilogue, at the column of the result where the feature lies.
template <class Config, class Arguments, class Sum>
Sum finish_feature(const Arguments& arguments, Sum value, u32 matrix, u32 row, u32 feature) {
  if constexpr (kHasEpilogue<Config>) {
    return apply_epilogue<Config>(arguments, value, row,
                                  matrix * Config::kMatrixStep + feature * Config::kFeatureStep);
  } else {
    return value;
  }
}

/// Unless kDealt is 0, the features of all the matrices in a row are dealt out in turn to the
/// kDealt matrices of the result.
template <class Config>
auto* dealt_feature(const Matrices& result, u32 matrix, u32 row, u32 feature) {
  constexpr u32 kDealt = largest(Config::kDealt, 1);
  const u32 overall = matrix * Config::kFeatures + feature;
  return static_cast<typename Config::Data*>(result.data) +
         (Config::kDealt == 0 ? result.offset(matrix, row, feature)
                              : result.offset(overall % kDealt, row, overall / kDealt));
}

}  // namespace structjit::kernels
