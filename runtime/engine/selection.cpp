#include "runtime/engine/selection.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "core/digest.hpp"
#include "core/host_limits.hpp"
#include "core/locks.hpp"
#include "core/log.hpp"
#include "core/nvtx.hpp"
#include "runtime/engine/bench.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

using namespace std::chrono_literals;

template <class Load>
std::optional<Executable> with_kernels(const StreamState& stream, Executable executable,
                                       const Load& load) {
  const ForkGate gate;
  const DeviceScope scope(*stream.backend, stream.native_queue);
  KernelLibrary::Loaded loaded;
  stream.backend->outside_capture([&] { loaded = load(executable.plan->kernels()); });
  if (!loaded) return {};
  executable.kernels = std::move(*loaded);
  return executable;
}

using Clock = std::chrono::steady_clock;

struct Built {
  std::optional<Executable> executable;
  std::string failure{autotune::kNotTried};
};

/// Starts no compile, except the first, that would probably end past the deadline.
std::vector<Built> build_all(const StreamState& stream, Session& session, const Problem& bucket,
                             std::span<const Config> candidates, autotune::Deadline deadline) {
  std::vector<Built> built(candidates.size());
  std::atomic<Clock::duration> last{};
  run_on_all_cores(built.size(), [&](std::size_t i) {
    const auto start = Clock::now();
    if (i > 0 && start + last.load() > deadline) return;
    try {
      built[i].executable = build(stream, session, bucket, candidates[i]);
    } catch (const Error& error) {
      built[i].failure = concat("failed: ", error.what());
    }
    last = Clock::now() - start;
  });
  return built;
}

constexpr std::size_t kQuickCandidates = 4;
constexpr auto kQuickBudget = 2s;
constexpr auto kFullBudget = 10min;

/// Below this, a call is over too soon for the choice of kernel to matter, or to be measured.
constexpr double kLeastBytesWorthTuning = 4e6;

class Selection {
 public:
  Selection(const Stream& stream, Session& session, const Problem& problem)
      : stream_(stream),
        state_(StreamState::of(stream)),
        session_(session),
        settings_(session.settings()),
        target_(state_.backend->target()),
        problem_(problem),
        bucket_(bucket_of(problem)),
        record_key_(record_key(problem, target_.model)),
        bundled_(session.bundles().sources_for(target_, bucket_, settings_), target_, bucket_),
        ranked_(problem.operation->candidates(bucket_, target_)) {
    // Nothing that an earlier process left in the cache may change a deterministic result.
    if (settings_.deterministic) ranked_.resize(1);
  }

  Executable choose() {
    const NvtxRange range(concat("choose ", to_minimal_json(problem_)));
    std::optional<Executable> chosen = settings_.deterministic ? take_fixed() : take_fastest();
    if (!chosen) fail_as_miss();
    if (chosen->is_substitute) warn_of_substitute();
    session_.tuned_sizes().add_served(problem_, *chosen->plan, target_.model);
    log(LogLevel::info, to_json(problem_), " on ", state_.device, " takes ",
        to_string(chosen->config), chosen->is_substitute ? ", as a fallback" : "");
    return std::move(*chosen);
  }

  /// Those of the cache's record, or else of the first choice. None if a bundle has a choice.
  std::vector<KernelInstance> likely_kernels() {
    if (!bundled_.recorded().empty() || !bundled_.first_choices().empty()) return {};
    if (settings_.deterministic && !bundled_.substitutes().empty()) return {};
    if (const auto record = stored_record(); !record || !rank_first(record->config))
      adopt_neighbour();
    return bucket_.operation->plan(bucket_, ranked_.front(), target_)->kernels();
  }

 private:
  [[noreturn]] void fail_as_miss() const {
    if (const std::vector<std::string> faults = bundled_.faults(); !faults.empty()) {
      fail(ErrorCode::cache_miss, "the JIT is off, and the bundled kernels do not load for ",
           to_json(problem_), ": ", faults.front());
    }
    std::vector<std::string> advice = session_.bundles().mismatches(target_);
    advice.push_back(session_.bundles().remedy_for(problem_, target_));
    fail(ErrorCode::cache_miss, "the JIT is off, and no kernel is bundled or cached for ",
         to_json(problem_), " on ", target_.architecture, "; ", join(advice, "; "));
  }

  /// A service meets many sizes, so those of one kind of call share a warning.
  void warn_of_substitute() const {
    session_.warn_once(concat(state_.device, to_json(bucket_.operation->fallback(bucket_))), [&] {
      return concat(to_minimal_json(problem_), " runs on a fallback on ", state_.device,
                    ", which may be many times slower; ",
                    session_.bundles().remedy_for(problem_, target_));
    });
  }

  /// The bundles alone decide, so the JIT, the cache and a damaged file change no bit of a result.
  std::optional<Executable> take_fixed() {
    const auto first_of = [](const std::vector<BundledChoice>& choices) {
      return std::span(choices).first(1);
    };
    if (const auto recorded = bundled_.recorded(); !recorded.empty()) {
      ++counters.record_hits;
      return build_first(state_, session_, first_of(recorded));
    }
    if (const auto first = bundled_.first_choices(); !first.empty())
      return build_first(state_, session_, first_of(first));
    const auto substitutes = bundled_.substitutes();
    return substitutes.empty() ? take_ranked() : take_substitute(first_of(substitutes));
  }

  std::optional<Executable> take_fastest() {
    std::optional<Executable> chosen = take_preferred();
    if (!chosen) chosen = take_ranked();
    if (!chosen && !settings_.jit) chosen = take_substitute(bundled_.substitutes());
    return chosen;
  }

  /// What a record or a bundle asks for. Failing that, a search may put its winner first.
  std::optional<Executable> take_preferred() {
    if (auto recorded = build_first(state_, session_, bundled_.recorded())) {
      ++counters.record_hits;
      return recorded;
    }
    const bool is_open = ranked_.size() > 1 || needs_trial();
    const bool settled = is_open && adopt_record();
    if (settled) {
      if (auto recorded = build(state_, session_, bucket_, ranked_.front())) return recorded;
    }
    const bool searches = is_open && !settled && may_tune();
    if (!searches || !exhaustive()) {
      if (auto first = build_first(state_, session_, bundled_.first_choices())) return first;
    }
    if (!settled && !adopt_neighbour() && searches) {
      // Whoever holds the lock is tuning this Problem, and will leave a record.
      const cache::KeyLock lock = session_.store().lock(record_key_, 5 * budget());
      if (!adopt_record()) state_.backend->outside_capture([&] { search(); });
    }
    return {};
  }

  std::optional<Executable> take_ranked() {
    for (const Config& config : ranked_) {
      if (auto executable = build(state_, session_, bucket_, config)) return executable;
    }
    return {};
  }

  std::optional<Executable> take_substitute(std::span<const BundledChoice> choices) {
    std::optional<Executable> executable = build_first(state_, session_, choices);
    if (executable) {
      executable->is_substitute = true;
      ++counters.fallbacks;
    }
    return executable;
  }

  [[nodiscard]] bool exhaustive() const { return settings_.tune == TuneMode::full; }
  [[nodiscard]] std::chrono::milliseconds budget() const {
    return exhaustive() ? kFullBudget : kQuickBudget;
  }

  [[nodiscard]] bool needs_trial() const { return problem_.operation->needs_trial(problem_); }
  [[nodiscard]] bool is_worth_tuning() const {
    return settings_.jit && settings_.tune != TuneMode::off &&
           (needs_trial() || problem_.operation->bytes_moved(problem_) >= kLeastBytesWorthTuning);
  }
  [[nodiscard]] bool may_tune() const {
    return is_worth_tuning() && !state_.backend->is_capturing(state_.native_queue);
  }

  /// Returns false if `config` is not among the policy's first `count` choices.
  bool rank_first(std::string_view config, std::size_t count = SIZE_MAX) {
    const auto end = ranked_.begin() + static_cast<std::ptrdiff_t>(std::min(count, ranked_.size()));
    const auto found = std::find_if(ranked_.begin(), end,
                                    [&](const Config& own) { return to_string(own) == config; });
    if (found == end) return false;
    std::rotate(ranked_.begin(), found, found + 1);
    return true;
  }

  [[nodiscard]] std::optional<cache::Record> stored_record() const {
    return cache::record_in(session_.store().read(cache::Shelf::records, record_key_));
  }

  /// Returns true if there is a record that leaves nothing to search.
  bool adopt_record() {
    const auto record = stored_record();
    if (!record || !rank_first(record->config)) return false;
    if (exhaustive() && !record->exhaustive && may_tune()) return false;
    session_.tuned_sizes().add(*record);
    ++counters.record_hits;
    return true;
  }

  /// Returns true if another size has shown all that a quick search would, or one cannot pay. Its
  /// winner is taken if that search would have tried it, and otherwise the first choice stays.
  bool adopt_neighbour() {
    if (ranked_.size() == 1 || exhaustive() || needs_trial() || !is_worth_tuning()) return false;
    TunedSizes& sizes = session_.tuned_sizes();
    // Such a call would wait for nothing else, and a search takes as long as thousands like it.
    const bool first_is_loaded = sizes.has_loaded(
        problem_, *bucket_.operation->plan(bucket_, ranked_.front(), target_), target_.model);
    const auto nearest = sizes.nearest(problem_, ranked_.front(), target_.model);
    if (!nearest || (nearest->is_outgrown && !first_is_loaded)) return first_is_loaded;
    rank_first(nearest->winner, kQuickCandidates);
    return true;
  }

  void search() {
    const std::size_t count = exhaustive() ? ranked_.size() : kQuickCandidates;
    const std::span<const Config> candidates(ranked_.data(), std::min(count, ranked_.size()));
    cache::Record record;
    try {
      record = tune(stream_, session_, problem_, candidates,
                    std::chrono::steady_clock::now() + budget());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      log(LogLevel::info, "not tuning ", to_json(problem_), ": ", error.what());
      return;
    }
    // The losers are loaded too, and one may be another size's first choice.
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (record.attempts[i].seconds == 0) continue;
      session_.tuned_sizes().add_served(
          problem_, *bucket_.operation->plan(bucket_, candidates[i], target_), target_.model);
    }
    if (rank_first(record.config)) {
      record.exhaustive = exhaustive();
      session_.tuned_sizes().add(record);
      session_.store().write(cache::Shelf::records, record_key_, {to_json(record)});
    } else if (const std::string& verdict = record.attempts.front().verdict;
               verdict.starts_with("wrong")) {
      fail(ErrorCode::device_error, "no kernel gives the right result. The first is ", verdict,
           ". The problem is ", to_json(problem_));
    }
  }

  const Stream& stream_;
  const StreamState& state_;
  Session& session_;
  const Settings& settings_;
  const Target& target_;
  const Problem& problem_;
  Problem bucket_;
  std::string record_key_;
  BundledChoices bundled_;
  std::vector<Config> ranked_;
};

Executable build_forced(const StreamState& stream, Session& session, Problem bucket) {
  const Forced& forced = session.forced();
  for (std::size_t step = 0; step < forced.fallback_steps; ++step) {
    bucket = bucket.operation->fallback(bucket);
  }
  const bool is_forced =
      forced.config && (forced.only == nullptr || forced.only == bucket.operation);
  const Config config =
      is_forced ? *forced.config
                : bucket.operation->candidates(bucket, stream.backend->target()).front();
  std::optional<Executable> executable = build(stream, session, bucket, config);
  if (!executable) fail(ErrorCode::cache_miss, "a forced configuration needs the JIT to be on");
  return std::move(*executable);
}

}  // namespace

std::optional<Executable> build(const StreamState& stream, Session& session, const Problem& bucket,
                                const Config& config) {
  Backend& backend = *stream.backend;
  return with_kernels(stream, {config, bucket.operation->plan(bucket, config, backend.target())},
                      [&](std::span<const KernelInstance> kernels) {
                        return session.kernels().load(backend, kernels, backend.target());
                      });
}

std::optional<Executable> build_first(const StreamState& stream, Session& session,
                                      std::span<const BundledChoice> choices) {
  for (const BundledChoice& choice : choices) {
    const auto load = [&](std::span<const KernelInstance> kernels) {
      return session.kernels().load(*stream.backend, kernels, choice.source);
    };
    auto plan = choice.bucket.operation->plan(choice.bucket, choice.config, choice.source.target);
    if (auto built = with_kernels(stream, {choice.config, std::move(plan)}, load)) return built;
  }
  return {};
}

cache::Record tune(const Stream& stream, Session& session, const Problem& problem,
                   std::span<const Config> candidates, autotune::Deadline deadline) {
  const NvtxRange range("tune");
  const StreamState& state = StreamState::of(stream);
  // A third of what is left is kept for the timing.
  const autotune::Deadline build_deadline = deadline - (deadline - Clock::now()) / 3;
  // The trial is made meanwhile, on this thread, since an allocator may go by the thread's stream.
  auto building = std::async(std::launch::async | std::launch::deferred, [&] {
    return build_all(state, session, bucket_of(problem), candidates, build_deadline);
  });
  Bench bench(stream, problem, CacheState::warm);
  const std::vector<Built> built = building.get();

  const auto check = [&](std::size_t i) {
    return built[i].executable ? bench.check(*built[i].executable) : built[i].failure;
  };
  const auto measure = [&](std::size_t i) { return bench.measure(built[i].executable.value()); };
  const autotune::Outcome outcome = autotune::search({candidates.size(), check, measure}, deadline);
  ++counters.tunings;
  return record_of(state.backend->target(), problem, candidates, outcome);
}

cache::Record record_of(const Target& target, const Problem& problem,
                        std::span<const Config> candidates, const autotune::Outcome& outcome) {
  cache::Record record{.device_model = target.model,
                       .problem = to_json(problem),
                       .config = outcome.winner ? to_string(candidates[*outcome.winner]) : "",
                       .architecture = target.architecture,
                       .multiprocessors = target.multiprocessors};
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const auto& [seconds, verdict] = outcome.standings[i];
    record.attempts.push_back({to_string(candidates[i]), seconds, verdict});
    log(verdict.starts_with("wrong") ? LogLevel::warning : LogLevel::info, "tuning ",
        problem.operation->name(), ": ", to_string(candidates[i]), ": ", seconds * 1e6, " us, ",
        verdict.empty() ? "chosen" : verdict);
  }
  return record;
}

Executable select(const Stream& stream, Session& session, const Problem& problem) {
  const ForkGate gate;
  if (session.forced() != Forced{}) {
    return build_forced(StreamState::of(stream), session, bucket_of(problem));
  }
  return Selection(stream, session, problem).choose();
}

void compile_ahead(const Stream& stream, Session& session, std::span<const Problem> problems) {
  if (!session.settings().jit || session.forced() != Forced{}) return;
  const ForkGate gate;
  const StreamState& state = StreamState::of(stream);
  std::vector<KernelInstance> kernels;
  try {
    for (const Problem& problem : problems) {
      for (KernelInstance& kernel : Selection(stream, session, problem).likely_kernels()) {
        if (std::ranges::find(kernels, kernel.source, &KernelInstance::source) == kernels.end())
          kernels.push_back(std::move(kernel));
      }
    }
    state.backend->outside_capture(
        [&] { session.kernels().load(*state.backend, kernels, state.backend->target()); });
  } catch (const Error& error) {
    // Selection will meet this too, and may have another candidate.
    log(LogLevel::debug, "not compiling ahead: ", error.what());
  }
}

std::string record_key(const Problem& problem, std::string_view device_model) {
  return digest({device_model, to_minimal_json(bucket_of(problem))});
}

}  // namespace structjit
