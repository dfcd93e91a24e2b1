#include "runtime/ops/fft/cuda/passes.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::Filtering;
using kernels::PassArguments;
using kernels::Stage;

constexpr std::array<std::string_view, 4> kStageNames{"whole", "columns", "rows", "columns_back"};
constexpr std::array<std::string_view, 3> kFilteringNames{"none", "multiply", "convolve"};

/// The points of a thread in a MirroredPass.
constexpr int kMirroredRadix = 4;

}  // namespace

int LineShape::shared_bytes() const {
  const int pitch =
      kernels::line_pitch(length, radix, interleaved_before || interleaved_after ? lines : 1);
  return lines * (dense ? length : pitch) * 2 * size_of(real);
}

KernelInstance LineShape::instantiate(KernelSource source, std::string_view header,
                                      std::string_view body, std::string_view name) const {
  KernelInstance kernel = source.number("kLength", length)
                              .number("kRadix", radix)
                              .number("kLines", lines)
                              .flag("kInterleavedBefore", interleaved_before)
                              .flag("kInterleavedAfter", interleaved_after)
                              .flag("kDense", dense)
                              .instantiate(header, body, name, threads());
  kernel.dynamic_shared_bytes = shared_bytes();
  return kernel;
}

PassPlan::PassPlan(DType data, std::int64_t points, bool interleaved, Config config,
                   std::string_view name)
    : data_(data),
      points_(points),
      interleaved_(interleaved),
      config_(std::move(config)),
      lines_(config_["lines"]),
      batch_(is_staged() ? config_["batch"] : 0),
      name_(name) {}

KernelSource PassPlan::source_of(const Callbacks& callbacks) const {
  return KernelSource(callbacks.members).type("Real", real()).number("kPoints", points_);
}

std::size_t PassPlan::add_stage(const Callbacks& callbacks, Stage stage, Filtering filtering) {
  KernelSource source = source_of(callbacks);
  const bool is_first = stage == Stage::whole || stage == Stage::columns;
  const bool is_last =
      stage == Stage::rows ? filtering != Filtering::convolve : stage != Stage::columns;
  if (is_first) source.instance("Source", callbacks.source);
  if (is_first && !callbacks.filter.empty()) source.instance("Filter", callbacks.filter);
  if (is_last)
    source = common::with_epilogue(source.instance("Sink", callbacks.sink), callbacks.epilogue);
  source.enumerator("kStage", "Stage", kStageNames.at(static_cast<std::size_t>(stage)))
      .enumerator("kFiltering", "Filtering",
                  kFilteringNames.at(static_cast<std::size_t>(filtering)))
      .flag("kInverse", callbacks.inverse)
      .flag("kMakesFilter", !callbacks.filter.empty())
      .number("kOccupancy", config_["occupancy"]);
  const std::int64_t columns = column_length(points_);
  const std::int64_t length = stage == Stage::whole  ? points_
                              : stage == Stage::rows ? points_ / columns
                                                     : columns;
  const LineShape shape{real(),
                        static_cast<int>(length),
                        config_["radix"],
                        lines_,
                        stage == Stage::whole ? interleaved_ : stage != Stage::rows,
                        stage != Stage::whole || interleaved_};
  return add(shape.instantiate(source, callbacks.header, "Pass", name_));
}

PassPlan::Transform PassPlan::add_transform(const Callbacks& callbacks, Filtering filtering) {
  if (!is_staged()) return {add_stage(callbacks, Stage::whole, filtering), {}};
  Callbacks staged = callbacks;
  if (callbacks.sink_needs_mirror) staged.sink = "ComplexSink";
  Transform transform{add_stage(staged, Stage::columns, Filtering::none),
                      add_stage(staged, Stage::rows, filtering)};
  transform.makes_filter = !callbacks.filter.empty();
  if (filtering == Filtering::convolve)
    transform.columns_back = add_stage(staged, Stage::columns_back, Filtering::none);
  if (callbacks.sink_needs_mirror) {
    transform.mirrored = add(
        source_of(callbacks)
            .number("kRadix", kMirroredRadix)
            .instance("Sink", callbacks.sink)
            .instantiate(callbacks.header, "MirroredPass", name_, kernels::kElementwiseThreads));
  }
  return transform;
}

kernels::Signals PassPlan::scratch_spectra(Launcher& launcher, kernels::SignalCount count) const {
  return {launcher.scratch(count.total() * points_ * size_of(complex())), count.inner * points_,
          points_, 1, static_cast<int>(points_)};
}

void PassPlan::run(Launcher& launcher, const Transform& transform, PassArguments arguments,
                   const kernels::EpilogueArguments* epilogue) const {
  const std::int64_t total = arguments.count.total();
  arguments.signals = total;
  if (!transform.rows) {
    common::launch(launcher, transform.first, {ceil_div(total, lines_)}, arguments, epilogue);
    return;
  }

  PassArguments staged = arguments;
  if (transform.mirrored) {
    arguments.from = staged.to = scratch_spectra(launcher, arguments.count);
    staged.scale = 1;
  }
  const std::int64_t filters = transform.makes_filter ? 1 : 0;
  staged.between =
      scratch_spectra(launcher, {1, std::min<std::int64_t>(total, batch_) + filters}).data;
  const std::int64_t row_blocks = column_length(points_) / lines_;
  const std::int64_t column_blocks = points_ / column_length(points_) / lines_;
  for (staged.first_signal = 0; staged.first_signal < total; staged.first_signal += batch_) {
    staged.signals = std::min<std::int64_t>(total - staged.first_signal, batch_);
    launcher.launch(transform.first, {(staged.signals + filters) * column_blocks}, &staged);
    launcher.launch(*transform.rows, {staged.signals * row_blocks}, &staged);
    if (transform.columns_back) {
      common::launch(launcher, *transform.columns_back, {staged.signals * column_blocks}, staged,
                     epilogue);
    }
  }
  if (transform.mirrored) {
    launcher.launch(*transform.mirrored,
                    {total * (points_ / kMirroredRadix / kernels::kElementwiseThreads)},
                    &arguments);
  }
}

}  // namespace structjit::ops::fft
