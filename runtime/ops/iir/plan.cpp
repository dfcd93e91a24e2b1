// The policy and the Plans of both back ends.

#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/iir/schema.hpp"

namespace structjit::ops::iir {
namespace {

using kernels::SumAxis;
using kernels::iir::kBlockThreads;
using kernels::iir::kPackBytes;

/// About 20 microseconds of work on the CPU.
constexpr std::int64_t kStepsPerTask = 1 << 12;

KernelSource source_of(const FilterProblem& bucket) {
  return KernelSource()
      .type("Data", bucket.dtype())
      .number("kSections", bucket.sections())
      .number("kOrder", bucket.section_order())
      .flag("kSos", bucket.form == Form::sos)
      .flag("kFir", bucket.form == Form::fir)
      .flag("kBackward", bucket.pass == Pass::backward);
}

std::string name_of(const FilterProblem& bucket) {
  return concat(bucket.form == Form::sos ? "sosfilt" : "lfilter",
                bucket.pass == Pass::forward ? "" : "_backward");
}

int delays_of(const FilterProblem& bucket) { return std::max(static_cast<int>(bucket.order), 1); }

/// The arguments in the order that a pass takes its steps.
Arguments oriented(const void* operands, const FilterProblem& bucket) {
  Arguments arguments = static_cast<const Operands*>(operands)->pass;
  const int size = size_of(bucket.dtype());
  arguments.is_packed = true;
  for (Operand* data : {&arguments.input, &arguments.output}) {
    std::int64_t bits = reinterpret_cast<std::intptr_t>(data->data) / size | arguments.length;
    for (const std::int64_t stride : data->strides) bits |= stride;
    arguments.is_packed &= data->step == 1 && bits % (kPackBytes / size) == 0;
    if (bucket.pass == Pass::backward) {
      *data = advanced(*data, (arguments.length - 1) * data->step, bucket.dtype());
      data->step = -data->step;
    }
  }
  return arguments;
}

/// The plain loop, for a sequence in each GPU thread or each of a CPU's vector lanes.
class LoopPlan final : public Plan {
 public:
  LoopPlan(const FilterProblem& bucket, const Config& config)
      : bucket_(bucket),
        block_sequences_(config.kernel == "walk" ? kBlockThreads : config["lanes"]) {
    add(config.kernel == "walk"
            ? source_of(bucket).instantiate("iir/cuda/walk.hpp", "iir::Walk", name_of(bucket),
                                            kBlockThreads)
            : source_of(bucket)
                  .number("kLanes", block_sequences_)
                  .instantiate("iir/cpu.hpp", "iir::FilterLanes", name_of(bucket)));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const Arguments arguments = oriented(operands, bucket_);
    launcher.launch(0,
                    {ceil_div(arguments.sequences, block_sequences_),
                     ceil_div(kStepsPerTask, arguments.length + 64)},
                    &arguments);
  }

 private:
  FilterProblem bucket_;
  int block_sequences_;
};

class ScanPlan final : public Plan {
 public:
  ScanPlan(const FilterProblem& bucket, const Config& config)
      : bucket_(bucket), tile_steps_(std::int64_t{config["threads"]} * config["span"]) {
    const int threads = config["threads"];
    const int levels = std::countr_zero(static_cast<unsigned>(threads * config["reach"]));
    const int delays = delays_of(bucket);
    table_bytes_ = kernels::iir::table_bytes(delays + delays % 2, config["span"], levels,
                                             std::int64_t{2} * size_of(bucket.dtype()));
    const auto source = [&] {
      return source_of(bucket).number("kSpan", config["span"]).number("kLevels", levels);
    };
    scan_ =
        add(source()
                .number("kThreads", threads)
                .flag("kMma", config["doubles"] != 0)
                .flag("kFloatPairs", config["doubles"] == 0 && bucket.precision == Precision::f32)
                .number("kReach", config["reach"])
                .number("kOccupancy", config["blocks"])
                .instantiate("iir/cuda/scan.hpp", "iir::Scan", name_of(bucket), threads));
    if (bucket.form == Form::fir) return;
    table_ = add(source().instantiate("iir/cuda/table.hpp", "iir::MakeTable",
                                      concat(name_of(bucket), "_table"), kBlockThreads));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    Arguments arguments = oriented(operands, bucket_);
    if (arguments.sequences == 0) return;
    const std::int64_t tiles =
        arguments.sequences * std::max<std::int64_t>(ceil_div(arguments.length, tile_steps_), 1);
    const std::int64_t bytes = kPackBytes * (1 + 2 * tiles * delays_of(bucket_));
    arguments.exchange = launcher.scratch(bytes);
    launcher.fill(arguments.exchange, 0xff, bytes);
    if (bucket_.form != Form::fir) arguments.tables = make_tables(arguments, launcher);
    launcher.launch(scan_, {tiles}, &arguments);
  }

 private:
  /// Sequences that share their coefficients share a table.
  Operand make_tables(Arguments filters, Launcher& launcher) const {
    filters.sequences = 1;
    for (int axis = 0; axis < kBatchAxes; ++axis) {
      const bool is_shared = filters.b.strides[axis] == 0 && filters.a.strides[axis] == 0;
      if (is_shared) filters.extents[axis] = 1;
      filters.tables.strides[axis] = is_shared ? 0 : filters.sequences;
      filters.sequences *= filters.extents[axis];
    }
    filters.tables.data = launcher.scratch(filters.sequences * table_bytes_);
    launcher.launch(table_, {filters.sequences}, &filters);
    return filters.tables;
  }

  FilterProblem bucket_;
  std::int64_t tile_steps_;
  std::int64_t table_bytes_ = 0;
  std::size_t scan_ = 0;
  std::size_t table_ = 0;
};

class CorrelatePlan final : public Plan {
 public:
  CorrelatePlan(const FilterProblem& bucket, const Target& target)
      : dtype_(bucket.dtype()), taps_(bucket.order + 1), is_gpu_(target.kind == DeviceKind::cuda) {
    add(KernelSource()
            .type("Data", dtype_)
            .number("kOrder", bucket.order)
            .instantiate("iir/correlate.hpp", "iir::Correlate", "iir_correlate",
                         is_gpu_ ? kBlockThreads : 0));
    sum_ = add(strided_sum_kernel(dtype_, target));
  }

  void issue(const void* given, Launcher& launcher) const override {
    const auto& operands = *static_cast<const Operands*>(given);
    const Arguments& pass = operands.pass;
    const std::int64_t chunks = ceil_div(pass.length, kernels::iir::kCorrelatedSteps);
    const std::int64_t units = pass.sequences * chunks;
    const Operand partials{launcher.scratch(units * 2 * taps_ * size_of(dtype_)), {}, 1, 0};
    const CorrelateArguments arguments{pass, operands.x, operands.y, chunks, partials.data};
    launcher.launch(0, is_gpu_ ? Grid{ceil_div(units, kBlockThreads / 32)} : Grid{units, 8},
                    &arguments);

    const auto sum = [&](const Operand& to, std::int64_t first, std::int64_t count) {
      if (to.data == nullptr) return;
      std::array<SumAxis, kBatchAxes + 2> axes{{{count, 1, to.step}, {chunks, 2 * taps_, 0}}};
      std::int64_t stride = chunks * 2 * taps_;
      for (std::size_t axis = 0; axis < kBatchAxes; ++axis) {
        axes[axis + 2] = {pass.extents[axis], stride, to.strides[axis]};
        stride *= pass.extents[axis];
      }
      StridedSum{sum_, launcher.device().kind, dtype_}.issue(
          launcher, advanced(partials, units > 0 ? first : 0, dtype_).data, to.data, axes);
    };
    sum(operands.grad_b, 0, pass.b_count);
    sum(operands.grad_a, taps_, pass.a_count);
  }

 private:
  DType dtype_;
  std::int64_t taps_;
  bool is_gpu_;
  std::size_t sum_ = 0;
};

/// The block has as many of `threads` as its static shared memory allows. `doubles` is for f32 data
/// on a GPU that is fast in float64.
Config scan(const FilterProblem& bucket, bool doubles, int threads = kBlockThreads) {
  constexpr int kSpanBytes = 256;
  using kernels::iir::padded_slots;
  constexpr int kStaticBytes = 47 << 10;
  const int size = size_of(bucket.dtype());
  const int delays = delays_of(bucket);
  // With many sequences, few tiles of each run at once.
  const int reach = bucket.sequences >= 32 ? 8 : delays <= 8 ? 32 : 16;
  const auto bytes = [&](int spans) {
    return spans * kSpanBytes + (padded_slots(spans) + padded_slots(reach)) * delays * 2 * size;
  };
  while (bytes(threads) > kStaticBytes) threads /= 2;
  // Up to order 8, f32 fits in 128 registers, and mostly in 96.
  const int resident = !doubles || delays <= 4 ? 640 : 512;
  const int blocks = size == 4 && delays <= 8 ? resident / threads : 0;
  return {"scan",
          {{"threads", threads},
           {"span", kSpanBytes / size},
           {"reach", reach},
           {"doubles", doubles ? 1 : 0},
           {"blocks", blocks}}};
}

std::vector<Config> scans(const FilterProblem& bucket, const Target& target) {
  const bool has_doubles = target.architecture == "sm_80" || target.architecture == "sm_90a" ||
                           target.architecture == "sm_100";
  if (!has_doubles || bucket.form == Form::fir || bucket.precision == Precision::f64)
    return {scan(bucket, false)};
  std::vector<Config> configs{scan(bucket, true)};
  if (bucket.order <= 8) configs.push_back(scan(bucket, true, 64));
  configs.push_back(scan(bucket, false));
  return configs;
}

}  // namespace

std::vector<Config> candidates(const FilterProblem& bucket, const Target& target) {
  if (bucket.pass == Pass::correlate) return {{"chunks"}};
  if (target.kind == DeviceKind::cpu) {
    const int size = size_of(bucket.dtype());
    const int bytes = bucket.sequences * size <= kPackBytes ? kPackBytes : target.vector_bytes;
    return {{"lanes", {{"lanes", bytes / size}}}};
  }
  // A thread takes a step in about the time that the whole GPU takes for a tile.
  const Config walk{"walk"};
  if (bucket.length <= 512) return {walk};
  std::vector<Config> configs = scans(bucket, target);
  if (bucket.sequences > 4096) {
    // A table for each of so many filters could outgrow the data.
    if (bucket.length < 8192) return {walk};
    configs.insert(configs.begin(), walk);
  } else if (bucket.sequences > bucket.length) {
    configs.insert(configs.begin(), walk);
  }
  return configs;
}

std::unique_ptr<const Plan> plan(const FilterProblem& bucket, const Config& config,
                                 const Target& target) {
  if (bucket.pass == Pass::correlate) return std::make_unique<CorrelatePlan>(bucket, target);
  if (config.kernel == "scan") return std::make_unique<ScanPlan>(bucket, config);
  return std::make_unique<LoopPlan>(bucket, config);
}

}  // namespace structjit::ops::iir
