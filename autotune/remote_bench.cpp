#include "autotune/remote_bench.hpp"

#include <charconv>

#include <structjit/diagnostics.hpp>

#include "core/shared_library.hpp"
#include "core/text.hpp"

// The requests are listed in bench_server.cpp.
namespace structjit {
namespace {

/// For compiling and setting up, which take seconds on an idle machine.
constexpr Seconds kLongPatience{300};

/// A message has room for this many.
constexpr std::size_t kCandidatesPerRequest = 128;

std::string installed_tool() {
  std::error_code error;
  const std::filesystem::path beside = own_folder() / "structjit";
  return is_regular_file(beside, error) ? beside
                                        : own_folder() / STRUCTJIT_LIB_TO_BIN / "structjit";
}

}  // namespace

RemoteBench::RemoteBench(Device device, const TuneOptions& options)
    : device_(device), options_(options) {
  check_seconds("timeout", options.timeout_seconds);
}

void RemoteBench::compile(std::span<const std::pair<Problem, Config>> candidates, Seconds budget) {
  const auto deadline = std::chrono::steady_clock::now() + budget;
  while (!candidates.empty() && std::chrono::steady_clock::now() < deadline) {
    start();
    const Seconds left = deadline - std::chrono::steady_clock::now();
    const auto batch = candidates.first(std::min(candidates.size(), kCandidatesPerRequest));
    candidates = candidates.subspan(batch.size());
    Message request{"compile", concat(left.count())};
    for (const auto& [problem, config] : batch) {
      request.insert(request.end(), {to_minimal_json(problem), to_string(config)});
    }
    try {
      ask(request, left + kLongPatience);
    } catch (const WorkerLost&) {
      return;  // They are then compiled one by one, which shows whose fault it was.
    }
  }
}

void RemoteBench::open(const Problem& problem) {
  problem_ = problem;
  is_open_ = false;
  start_and_open();
}

std::string RemoteBench::check(const Config& config) {
  try {
    std::string verdict = run_candidate("check", config);
    // A wrong kernel may have written over the inputs.
    if (!verdict.empty()) worker_.reset();
    return verdict;
  } catch (const CandidateFailed& failure) {
    return failure.what();
  }
}

Assessment RemoteBench::assess(const Config& config) {
  const std::string answer = run_candidate("assess", config);
  const Accuracy accuracy{number_from(answer), number_from(answer.substr(answer.find(' ') + 1))};
  if (accuracy.error > accuracy.bound) worker_.reset();
  return {accuracy, std::stoull(answer.substr(answer.rfind(' ') + 1))};
}

double RemoteBench::measure(const Config& config) {
  return number_from(run_candidate("measure", config));
}

double RemoteBench::measure_copy() {
  start_and_open();
  try {
    return number_from(ask({"copy"}, kLongPatience));
  } catch (const WorkerLost&) {
    return 0;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    return 0;
  }
}

void RemoteBench::start() {
  if (worker_) return;
  is_open_ = false;
  const std::string tool = options_.tool.empty() ? installed_tool() : options_.tool;
  worker_.emplace(tool, options_.should_stop);
  const Settings own = settings();
  try {
    ask({"start", std::string(version()), concat(static_cast<int>(device_.kind)),
         concat(device_.index), own.cache_dir, concat(own.cache_max_bytes), concat(own.num_threads),
         own.nvrtc_library},
        kLongPatience);
  } catch (const std::runtime_error& error) {
    fail(ErrorCode::unavailable, tool, " did not start as a worker: ", error.what());
  }
}

void RemoteBench::start_and_open() {
  start();
  if (is_open_) return;
  try {
    is_cold_ =
        ask({"open", to_json(problem_), options_.cold ? "cold" : ""}, kLongPatience) == "cold";
  } catch (const WorkerLost& lost) {
    fail(ErrorCode::device_error, "setting up the inputs ", lost.what());
  }
  is_open_ = true;
}

std::string RemoteBench::run_candidate(const char* request, const Config& config) {
  start_and_open();
  try {
    ask({"load", to_string(config)}, kLongPatience);
    return ask({request, to_string(config)}, Seconds(options_.timeout_seconds));
  } catch (const WorkerLost& lost) {
    throw CandidateFailed(lost.what());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unavailable) throw;
    const bool faulted = error.code() == ErrorCode::device_error;
    throw CandidateFailed(concat(faulted ? "faulted: " : "failed: ", error.what()));
  }
}

std::string RemoteBench::ask(const Message& request, Seconds patience) {
  Message answer;
  try {
    answer = worker_->ask(request, patience);
  } catch (const WorkerLost&) {
    worker_.reset();
    throw;
  }
  if (answer.at(0) == "ok") return answer.at(1);
  const auto code = static_cast<ErrorCode>(std::stoi(answer.at(1)));
  // A fault on a GPU spoils all later work in its process.
  if (code == ErrorCode::device_error) worker_.reset();
  throw Error(code, answer.at(2));
}

void check_seconds(std::string_view name, double seconds) {
  constexpr double kMostSeconds = 1e7;
  if (seconds > 0 && seconds <= kMostSeconds) return;
  fail(ErrorCode::invalid_argument, "the ", name, " is ", seconds,
       " seconds, but must be above 0 and at most ", kMostSeconds);
}

double number_from(const std::string& text) {
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace structjit
