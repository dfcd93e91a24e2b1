#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "attention/arguments.hpp"
#include "core/dtype.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/user_function.hpp"

namespace structjit::ops::attention {

inline constexpr int kHeadDimStep = 8;
inline constexpr int kLargestHeadDim = 256;
inline constexpr int kLargestLatentDim = 576;
inline constexpr int kLargestPageRun = 128;
inline constexpr int kSmallestBlock = 16;
inline constexpr int kLargestBlock = 128;

enum class Precision { f32, f16, bf16 };
inline constexpr std::array<std::string_view, 3> kPrecisionNames{"f32", "f16", "bf16"};
inline constexpr std::array kPrecisionTypes{DType::f32, DType::f16, DType::bf16};

/// The bounds are run-time arguments, so this only guides tuning.
enum class BandKind { full, causal, window };
inline constexpr std::array<std::string_view, 3> kBandNames{"full", "causal", "window"};

enum class MaskKind { none, blocks16, blocks32, blocks64, blocks128 };
inline constexpr std::array<std::string_view, 5> kMaskNames{"none", "blocks16", "blocks32",
                                                            "blocks64", "blocks128"};

/// Unless they are equal, what lies past a sequence's end may be anything.
enum class Lengths { equal, key_lengths, packed };
inline constexpr std::array<std::string_view, 3> kLengthsNames{"equal", "key_lengths", "packed"};

enum class BiasKind { none, boolean, data, f32 };
inline constexpr std::array<std::string_view, 4> kBiasNames{"none", "bool", "data", "f32"};

/// Attention, its backward pass, or paged attention. A Plan's operands are an AttentionCall.
struct AttentionProblem {
  Precision precision;
  std::int64_t head_dim;    ///< Rounded up to kHeadDimStep.
  std::int64_t values_dim;  ///< The same, or 0 if it is `head_dim`.
  bool backward;
  bool repeatable;  ///< A backward pass that must give the same bits on every run.
  BandKind band;
  MaskKind mask;
  Lengths lengths;
  bool softcap;
  /// Scores are scaled before their maximum is taken. A scale that is not positive needs that too.
  bool alibi;
  BiasKind bias;
  bool bias_gradient;
  bool dropout;
  bool sinks;    ///< Going backward, that their gradient is wanted.
  bool padding;  ///< There are key starts or query lengths.
  bool batch_invariant;
  /// The largest power of two, up to kLargestPageRun, that divides a page's size. 0 if not paged.
  std::int64_t page_run;
  bool fp8;     ///< The pages are.
  bool latent;  ///< The values are the first columns of the keys.
  /// Some tensor cannot be moved 16 bytes at a time, or has a negative stride.
  bool unaligned;
  std::int64_t batch;
  std::int64_t key_heads;
  std::int64_t group;    ///< The heads of queries for each of those.
  std::int64_t queries;  ///< Of a sequence at most, but with pages and offsets of them all.
  std::int64_t keys;
  /// Under a window or a block mask, about how many keys a query sees. Otherwise it is 1.
  std::int64_t visible;
  const UserCode* score_mod;
  const UserCode* mask_mod;

  [[nodiscard]] DType dtype() const { return kPrecisionTypes[static_cast<std::size_t>(precision)]; }

  [[nodiscard]] DType page_dtype() const { return fp8 ? DType::e4m3 : dtype(); }
  [[nodiscard]] DType bias_dtype() const {
    return std::array{dtype(), DType::boolean, dtype(), DType::f32}[static_cast<std::size_t>(bias)];
  }

  [[nodiscard]] std::int64_t value_dim() const { return values_dim == 0 ? head_dim : values_dim; }
  [[nodiscard]] bool is_paged() const { return page_run != 0; }
  [[nodiscard]] bool adds_bias() const { return bias == BiasKind::data || bias == BiasKind::f32; }
  [[nodiscard]] bool has_bias_gradient() const { return backward && bias_gradient && adds_bias(); }
  /// See AttentionArguments::lse.
  [[nodiscard]] bool has_remainders() const { return score_mod != nullptr || adds_bias(); }

  /// 0 without a block mask.
  [[nodiscard]] int block() const {
    return mask == MaskKind::none ? 0 : kSmallestBlock << (static_cast<int>(mask) - 1);
  }

  [[nodiscard]] std::int64_t keys_seen() const {
    return band == BandKind::window || mask != MaskKind::none ? std::min(visible, keys) : keys;
  }
};

/// Whether a tensor like q or k needs no staging on a GPU.
inline bool has_packed_rows(const kernels::HeadTensor& tensor, DType dtype, std::int64_t width) {
  const auto fits = [&](std::int64_t stride) {
    return stride >= 0 && stride * size_of(dtype) % 16 == 0;
  };
  return tensor.data == nullptr ||
         (width % kHeadDimStep == 0 && reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0 &&
          tensor.stride == 1 && fits(tensor.batch_stride) && fits(tensor.head_stride) &&
          fits(tensor.token_stride));
}

inline constexpr std::tuple kAttentionFields{
    choice_field("dtype", &AttentionProblem::precision, kPrecisionNames),
    multiple_field("head_dim", &AttentionProblem::head_dim, kHeadDimStep, kLargestHeadDim),
    flag_field("backward", &AttentionProblem::backward),
    flag_field("repeatable", &AttentionProblem::repeatable),
    choice_field("band", &AttentionProblem::band, kBandNames),
    choice_field("mask", &AttentionProblem::mask, kMaskNames),
    choice_field("lengths", &AttentionProblem::lengths, kLengthsNames),
    flag_field("softcap", &AttentionProblem::softcap),
    flag_field("alibi", &AttentionProblem::alibi),
    flag_field("unaligned", &AttentionProblem::unaligned),
    count_field("batch", &AttentionProblem::batch),
    count_field("key_heads", &AttentionProblem::key_heads),
    count_field("group", &AttentionProblem::group),
    count_field("queries", &AttentionProblem::queries),
    count_field("keys", &AttentionProblem::keys),
    count_field("visible", &AttentionProblem::visible),
    code_field("score_mod", &AttentionProblem::score_mod),
    code_field("mask_mod", &AttentionProblem::mask_mod),
    optional_multiple_field("value_dim", &AttentionProblem::values_dim, kHeadDimStep,
                            kLargestHeadDim),
    choice_field("bias", &AttentionProblem::bias, kBiasNames),
    flag_field("bias_gradient", &AttentionProblem::bias_gradient),
    flag_field("dropout", &AttentionProblem::dropout),
    flag_field("sinks", &AttentionProblem::sinks),
    flag_field("padding", &AttentionProblem::padding),
    flag_field("batch_invariant", &AttentionProblem::batch_invariant)};

inline constexpr std::tuple kPagedAttentionFields{
    choice_field("dtype", &AttentionProblem::precision, kPrecisionNames),
    multiple_field("head_dim", &AttentionProblem::head_dim, kHeadDimStep, kLargestLatentDim),
    optional_multiple_field("value_dim", &AttentionProblem::values_dim, kHeadDimStep,
                            kLargestLatentDim),
    size_field("page_run", &AttentionProblem::page_run, kLargestPageRun),
    flag_field("fp8", &AttentionProblem::fp8),
    flag_field("latent", &AttentionProblem::latent),
    choice_field("band", &AttentionProblem::band, kBandNames),
    choice_field("lengths", &AttentionProblem::lengths, kLengthsNames),
    flag_field("softcap", &AttentionProblem::softcap),
    flag_field("alibi", &AttentionProblem::alibi),
    flag_field("sinks", &AttentionProblem::sinks),
    flag_field("batch_invariant", &AttentionProblem::batch_invariant),
    flag_field("unaligned", &AttentionProblem::unaligned),
    count_field("batch", &AttentionProblem::batch),
    count_field("key_heads", &AttentionProblem::key_heads),
    count_field("group", &AttentionProblem::group),
    count_field("queries", &AttentionProblem::queries),
    count_field("keys", &AttentionProblem::keys),
    count_field("visible", &AttentionProblem::visible),
    code_field("score_mod", &AttentionProblem::score_mod)};

extern const OperationOf<AttentionProblem, kAttentionFields> kAttention;
extern const OperationOf<AttentionProblem, kPagedAttentionFields> kPagedAttention;

struct AttentionCall {
  AttentionProblem problem;
  kernels::AttentionArguments arguments;

  struct Functions {
    common::BoundFunction score_mod;
    kernels::AttentionFunctions for_kernels;
  };
  std::optional<Functions> functions;  ///< The Plan points `arguments` to them.
  std::optional<kernels::RoundSumsArguments> bias_gradient;
  bool fills_unused;  ///< The results of packed tokens that are in no sequence.
};

inline constexpr KernelSource::Signature kScoreMod{
    "score_mod", "Real", "Real score, int b, int h, int i, int j, int i_minus_j"};
inline constexpr KernelSource::Signature kMaskMod{"mask_mod", "bool", "int b, int h, int i, int j"};

/// Either pass. Throws an Error that names the first argument that is wrong.
AttentionCall describe(const Call& given);
AttentionCall describe_paged(const Call& given);

extern const Schema kPagedAttentionSchema;

/// On the CPU, a split of the keys has sums of its own to clear and to join.
inline constexpr int kLeastTilesInSplit = 4;

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const AttentionProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const AttentionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const AttentionProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const AttentionProblem& problem, Trial& trial);

}  // namespace structjit::ops::attention
