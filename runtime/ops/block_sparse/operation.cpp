#include "runtime/ops/block_sparse/operation.hpp"

#include "runtime/core/text.hpp"
#include "runtime/ops/block_sparse/back_ends.hpp"
#include "runtime/ops/block_sparse/schedule.hpp"

namespace structjit::block_sparse {
namespace {

template <class Typed>
std::vector<Config> candidates_for(const Typed& bucket, const Target& target) {
  // A workload file can name any power of two.
  if (!is_tile_size(bucket.tile)) {
    fail(ErrorCode::invalid_argument, "the field \"tile\" is ", bucket.tile,
         ", but must be 1, 16, 32, 64 or 128");
  }
  return target.kind == DeviceKind::cuda ? cuda_candidates(bucket, target)
                                         : cpu_candidates(bucket, target);
}

template <class Typed>
std::unique_ptr<const Plan> plan_for(const Typed& bucket, const Config& config,
                                     const Target& target) {
  return target.kind == DeviceKind::cuda ? cuda_plan(bucket, config, target)
                                         : cpu_plan(bucket, config, target);
}

template <class Typed>
double operand_bytes(const Typed& problem) {
  const auto dense = static_cast<double>(problem.rows + problem.inner) *
                     static_cast<double>(problem.dense_columns);
  const auto sparse =
      static_cast<double>(problem.tiles) * static_cast<double>(problem.tile * problem.tile);
  return (dense + sparse) * size_of(problem.dtype());
}

}  // namespace

KernelSource spmm_source(const SpmmProblem& bucket) {
  return KernelSource()
      .type("Data", bucket.dtype())
      .number("kTile", bucket.tile)
      .enumerator("kBias", "BiasAxis", kBiasNames.at(static_cast<std::size_t>(bucket.bias)))
      .enumerator("kActivation", "Nonlinearity",
                  kActivationNames.at(static_cast<std::size_t>(bucket.activation)));
}

std::vector<Config> Spmm::candidates(const Problem& bucket, const Target& target) const {
  return candidates_for(restore(bucket), target);
}

std::unique_ptr<const Plan> Spmm::plan(const Problem& bucket, const Config& config,
                                       const Target& target) const {
  return plan_for(restore(bucket), config, target);
}

Problem Spmm::fallback(const Problem& bucket) const {
  if (const Problem usual = usual_fallback(bucket); usual != bucket) return usual;
  // Both of these follow from the number of dense columns.
  SpmmProblem general = restore(bucket);
  general.vector = false;
  general.column_major = false;
  return erase(general);
}

double Spmm::bytes_moved(const Problem& problem) const { return operand_bytes(restore(problem)); }

std::vector<Config> SampledProduct::candidates(const Problem& bucket, const Target& target) const {
  return candidates_for(restore(bucket), target);
}

std::unique_ptr<const Plan> SampledProduct::plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const {
  return plan_for(restore(bucket), config, target);
}

Problem SampledProduct::fallback(const Problem& bucket) const {
  if (const Problem usual = usual_fallback(bucket); usual != bucket) return usual;
  SampledProblem general = restore(bucket);
  general.column_major = false;
  return erase(general);
}

double SampledProduct::bytes_moved(const Problem& problem) const {
  return operand_bytes(restore(problem));
}

}  // namespace structjit::block_sparse
