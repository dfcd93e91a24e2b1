#pragma once

#include "butterfly/kronecker/arguments.hpp"
#include "butterfly/kronecker/paley.hpp"
#include "runtime/ops/butterfly/hadamard.hpp"

// The Hadamard transform of order * size: the Kronecker product of a factor and Sylvester's matrix.
namespace structjit::ops::butterfly {

enum class Factor { built_in, transposed, given };

/// In the order of the enumeration. These spellings are stored in files.
inline constexpr std::array<std::string_view, 3> kFactorNames{"built_in", "transposed", "given"};

/// Its Plans get kernels::KroneckerArguments.
struct KroneckerProblem {
  DType dtype;
  /// Some tensor's elements are not adjacent, or 16-bit ones cannot be moved in pairs.
  bool unaligned;
  Factor factor;
  std::int64_t order;
  std::int64_t size;
  std::int64_t rows;
};

inline constexpr std::tuple kKroneckerFields{
    choice_field("dtype", &KroneckerProblem::dtype, std::span(kDTypeNames).first(4)),
    flag_field("unaligned", &KroneckerProblem::unaligned),
    choice_field("factor", &KroneckerProblem::factor, kFactorNames),
    multiple_field("order", &KroneckerProblem::order, 1, kernels::kLargestOrder),
    size_field("size", &KroneckerProblem::size, kLargestSize),
    count_field("rows", &KroneckerProblem::rows)};

extern const OperationOf<KroneckerProblem, kKroneckerFields> kHadamardKronecker;

/// How many adjacent elements an aligned Problem moves at once on a GPU.
constexpr int pack_of(DType dtype, std::int64_t size) {
  return is_16_bit(dtype) && size > 1 ? 2 : 1;
}

std::vector<Config> cuda_candidates(const KroneckerProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const KroneckerProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const KroneckerProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const KroneckerProblem& bucket, const Config& config,
                                     const Target& target);

}  // namespace structjit::ops::butterfly
