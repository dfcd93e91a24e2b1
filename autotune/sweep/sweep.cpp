#include "autotune/sweep/sweep.hpp"

#include <algorithm>
#include <bit>
#include <new>

#include <structjit/error.hpp>

#include "autotune/remote_bench.hpp"
#include "autotune/sweep/variants.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::sweep {
namespace {

using report::Row;
using report::Status;

void mark_failed(report::Row& row, std::string_view reason) {
  row.status = report::Status::failed;
  row.seconds.reset();
  row.memory_bytes = 0;  // It may count only some of the tensors.
  row.note = excerpt(reason);
}

/// If `work` fails, so do the rows. A missing device or compiler would fail every row of a sweep,
/// so that Error is passed on.
template <class Work>
void record_failure(std::span<report::Row> rows, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unavailable) throw;
    for (report::Row& row : rows) mark_failed(row, error.what());
  } catch (const std::bad_alloc&) {
    for (report::Row& row : rows) mark_failed(row, "the host ran out of memory");
  }
}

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

constexpr int kTimings = 7;
/// What is not compiled ahead in this time is compiled when its turn comes.
constexpr Seconds kCompileAhead{600};

void assess(RemoteBench& bench, const Config& config, Row& row) {
  try {
    const std::string verdict = bench.check(config);
    if (!verdict.empty() && !verdict.starts_with("wrong")) throw CandidateFailed(verdict);
    const auto [accuracy, bytes] = bench.assess(config);
    row.error_bound = accuracy.bound;
    row.memory_bytes = bytes;
    row.judge(accuracy.error);
    if (verdict.empty()) return;
    // It may be wrong only now and then.
    row.status = Status::inaccurate;
    row.note = excerpt(verdict);
  } catch (const CandidateFailed& failure) {
    mark_failed(row, failure.what());
  }
}

/// They take turns, so that a drifting clock favours none. A wrong kernel is not run again.
void time_in_turn(RemoteBench& bench, std::span<const Config> configs, std::span<Row> rows) {
  std::vector<std::vector<double>> timings(rows.size());
  for (int round = 1; round <= kTimings; ++round) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].status != Status::ok) continue;
      try {
        timings[i].push_back(bench.measure(configs[i]));
        rows[i].seconds = autotune::median(timings[i]);
        rows[i].timings = round;
      } catch (const CandidateFailed& failure) {
        mark_failed(rows[i], failure.what());
      }
    }
  }
}

std::vector<Row> sweep_problem(RemoteBench& bench, Device device, const Problem& problem) {
  const Target& target = backend_of(device).target();
  const std::vector<Config> configs = problem.operation->candidates(bucket_of(problem), target);
  const report::Cell cell{to_string(device), target.model, to_minimal_json(problem)};
  std::vector<Row> rows;
  std::vector<std::pair<Problem, Config>> candidates;
  for (const Config& config : configs) {
    rows.push_back({.cell = cell, .variant = to_string(config), .tier = config.kernel});
    candidates.emplace_back(problem, config);
  }
  rows.front().note = "the policy's first choice";
  record_failure(rows, [&] {
    bench.compile(candidates, kCompileAhead);
    bench.open(problem);
    for (std::size_t i = 0; i < rows.size(); ++i) assess(bench, configs[i], rows[i]);
    time_in_turn(bench, configs, rows);
  });
  return rows;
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

void sweep_problems(Device device, std::span<const Problem> problems, const TuneOptions& options,
                    const Listener& listener) {
  RemoteBench bench(device, options);
  std::size_t done = 0;
  for (const Problem& problem : problems)
    listener(sweep_problem(bench, device, problem), ++done, problems.size());
}

}  // namespace structjit::sweep
