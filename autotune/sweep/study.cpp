#include <algorithm>
#include <bit>

#include "autotune/sweep/failures.hpp"
#include "autotune/sweep/sweep.hpp"
#include "autotune/sweep/variants.hpp"
#include "core/text.hpp"

namespace structjit::sweep {
namespace {

using report::Row;

constexpr int kSmallestSize = 4;
constexpr int kLargestSize = 1 << 30;
constexpr int kFirstLimitSize = 64;
/// A limit sweep's batch shrinks so that a call has this many points, until it is one signal.
constexpr int kLimitPoints = 1 << 19;
/// Past this size, the default is as many training steps as take about the same time.
constexpr int kLargestFullyTrained = 4096;
constexpr double kMostSecondsPerRow = 3600;

struct CellPlan {
  Direction direction;
  int batch;
  std::vector<const Variant*> variants;
};

bool is_chosen(const std::vector<std::string>& chosen, std::string_view name) {
  return chosen.empty() || std::ranges::find(chosen, name) != chosen.end();
}

std::vector<int> sizes_of(const StudyOptions& options) {
  if (!options.limit) return options.sizes;
  std::vector<int> sizes{kFirstLimitSize};
  while (sizes.back() < *options.limit) sizes.push_back(2 * sizes.back());
  return sizes;
}

/// Every size has as many of them.
std::vector<CellPlan> cells_of(const StudyOptions& options, int size) {
  const std::vector<int> batches =
      options.limit ? std::vector{std::max(kLimitPoints / size, 1)} : options.batches;
  std::vector<CellPlan> cells;
  for (std::size_t i = 0; i < kDirectionNames.size(); ++i) {
    const auto direction = static_cast<Direction>(i);
    std::vector<const Variant*> entered;
    for (const Variant& variant : variants()) {
      if (is_chosen(options.variants, variant.name) && variant.serves(direction))
        entered.push_back(&variant);
    }
    if (!is_chosen(options.directions, kDirectionNames[i]) || entered.empty()) continue;
    for (const int batch : batches) cells.push_back({direction, batch, entered});
  }
  return cells;
}

TrainingOptions training_for(const StudyOptions& options, int size) {
  TrainingOptions training{.seed = options.seed};
  const int affordable = training.steps * kLargestFullyTrained / size;
  training.steps = options.training_steps.value_or(std::clamp(affordable, 1, training.steps));
  return training;
}

std::vector<Row> run_cell(const Stream& stream, const StudyOptions& options, int size,
                          const CellPlan& plan, Twiddles& twiddles) {
  const report::Cell cell{to_string(stream.device()), device_info(stream.device()).model,
                          std::string(kDirectionNames[static_cast<std::size_t>(plan.direction)]),
                          size, plan.batch};
  std::vector<Row> rows;
  rows.reserve(plan.variants.size());
  for (const Variant* variant : plan.variants) {
    rows.push_back({.cell = cell,
                    .variant = std::string(variant->name),
                    .tier = std::string(variant->tier),
                    .limit = options.limit.has_value(),
                    .error_bound = variant->error_bound});
  }
  record_failure(rows, [&] {
    const Task task(plan.direction, size, plan.batch, options.seed);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      record_failure({&rows[i], 1}, [&] {
        Contender contender(stream, task, rows[i]);
        plan.variants[i]->set_up(contender, twiddles);
        contender.measure(options.seconds_per_row);
      });
    }
  });
  return rows;
}

void check_names(std::string_view kind, const std::vector<std::string>& chosen,
                 std::span<const std::string_view> known) {
  for (const std::string& name : chosen) {
    if (std::ranges::find(known, name) != known.end()) continue;
    fail(ErrorCode::invalid_argument, "there is no ", kind, " \"", excerpt(name),
         "\"; choose from ", join(known, ", "));
  }
}

void check_size(std::string_view name, int size, int smallest) {
  if (size >= smallest && std::has_single_bit(static_cast<unsigned>(size))) return;
  fail(ErrorCode::invalid_argument, name, " is ", size, ", but must be a power of two from ",
       smallest, " to ", kLargestSize);
}

}  // namespace

void check(const StudyOptions& options) {
  std::vector<std::string_view> names(variants().size());
  std::ranges::transform(variants(), names.begin(), &Variant::name);
  check_names("variant", options.variants, names);
  check_names("direction", options.directions, kDirectionNames);
  for (const int size : options.sizes) check_size("a size", size, kSmallestSize);
  if (options.limit) check_size("the limit", *options.limit, kFirstLimitSize);
  for (const int batch : options.batches) {
    if (batch < 1)
      fail(ErrorCode::invalid_argument, "a batch is ", batch, ", but must be positive");
  }
  if (options.training_steps.value_or(0) < 0) {
    fail(ErrorCode::invalid_argument, "the training steps are ", *options.training_steps,
         ", but must be at least 0");
  }
  const bool is_timely =
      options.seconds_per_row >= 0 && options.seconds_per_row <= kMostSecondsPerRow;
  if (!is_timely) {
    fail(ErrorCode::invalid_argument, "the seconds for a row are ", options.seconds_per_row,
         ", but must be from 0 to ", kMostSecondsPerRow);
  }
  if (cells_of(options, kSmallestSize).empty()) {
    fail(ErrorCode::invalid_argument,
         R"(there is nothing to sweep; the variant "fused" has only the direction "filter")");
  }
}

void run_study(Device device, const StudyOptions& options, const Listener& listener) {
  check(options);
  const Stream stream = Stream::create(device);
  const std::vector<int> sizes = sizes_of(options);
  std::size_t done = 0;
  for (const int size : sizes) {
    Twiddles twiddles(stream, size, training_for(options, size));
    const std::vector<CellPlan> cells = cells_of(options, size);
    for (const CellPlan& cell : cells)
      listener(run_cell(stream, options, size, cell, twiddles), ++done,
               sizes.size() * cells.size());
  }
}

}  // namespace structjit::sweep
