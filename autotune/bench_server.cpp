// The worker's side of a RemoteBench. It answers "ok" RESULT, or "error" CODE MESSAGE, to:
//
//   start    VERSION KIND INDEX CACHE_DIR CACHE_MAX_BYTES THREADS NVRTC
//   compile  SECONDS PROBLEM CONFIG PROBLEM CONFIG ...
//   open     PROBLEM cold|""     "cold" if timings start with an empty cache
//   load     CONFIG
//   check    CONFIG              what is wrong, if anything
//   assess   CONFIG              "ERROR BOUND BYTES"
//   measure  CONFIG              seconds
//   copy                         seconds

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "autotune/remote_bench.hpp"
#include "core/host_limits.hpp"
#include "core/text.hpp"
#include "runtime/engine/bench.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/selection.hpp"

namespace structjit {
namespace {

constexpr int kCopyTimings = 5;

Stream stream_for(const Message& start) {
  if (start.at(1) != version()) {
    fail(ErrorCode::unavailable, "it is version ", version(), ", but the library is ", start[1]);
  }
  const Device device{static_cast<DeviceKind>(std::stoi(start.at(2))), std::stoi(start.at(3))};
  return Stream::create(device).with_settings({.cache_dir = start.at(4),
                                               .cache_max_bytes = std::stoull(start.at(5)),
                                               .num_threads = std::stoi(start.at(6)),
                                               .nvrtc_library = start.at(7)});
}

class Server {
 public:
  explicit Server(const Message& start)
      : stream_(stream_for(start)),
        state_(StreamState::of(stream_)),
        scope_(*state_.backend, state_.native_queue) {}

  std::string answer(const Message& request) {
    const std::string& verb = request.at(0);
    if (verb == "check") return bench_.value().check(loaded_.at(request.at(1)));
    if (verb == "assess") return assess(loaded_.at(request.at(1)));
    if (verb == "measure") return concat(bench_.value().measure(loaded_.at(request.at(1))));
    if (verb == "copy") return concat(measure_copy());
    if (verb == "open") return open(request.at(1), request.at(2) == "cold") ? "cold" : "";
    if (verb == "compile") compile(request);
    if (verb == "load" && !loaded_.contains(request.at(1))) {
      loaded_.emplace(request[1], build_candidate(problem_, request[1]));
    }
    return {};
  }

 private:
  [[nodiscard]] Executable build_candidate(const Problem& problem,
                                           const std::string& config) const {
    return build(state_, state_.session(), bucket_of(problem), config_from_string(config)).value();
  }

  void compile(const Message& request) const {
    const auto deadline = std::chrono::steady_clock::now() + Seconds(number_from(request.at(1)));
    run_on_all_cores(request.size() / 2 - 1, [&](std::size_t i) {
      if (std::chrono::steady_clock::now() > deadline) return;
      try {
        (void)build_candidate(problem_from_json(request[2 * i + 2], operations()),
                              request[2 * i + 3]);
      } catch (const Error& error) {
        // Any other comes again when the candidate is loaded, and is then its verdict.
        if (error.code() == ErrorCode::unavailable) throw;
      }
    });
  }

  bool open(const std::string& problem, bool cold) {
    loaded_.clear();
    bench_.reset();
    stream_.synchronize();  // That hands the last trial's memory back.
    problem_ = problem_from_json(problem, operations());
    return bench_.emplace(stream_, problem_, cold ? CacheState::cold : CacheState::as_in_use)
        .is_cold();
  }

  std::string assess(const Executable& executable) {
    const auto [accuracy, bytes] = bench_.value().assess(executable);
    return concat(accuracy.error, " ", accuracy.bound, " ", bytes);
  }

  double measure_copy() {
    std::vector<double> samples(kCopyTimings);
    for (double& sample : samples) sample = bench_.value().measure_copy();
    return autotune::median(samples);
  }

  Stream stream_;
  const StreamState& state_;
  DeviceScope scope_;
  Problem problem_;
  std::optional<Bench> bench_;
  std::map<std::string, Executable> loaded_;
};

}  // namespace

void serve_bench() {
  // A hung kernel must not outlive the run, a fault needs no core file, and standard output is the
  // parent's.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  dup2(STDERR_FILENO, STDOUT_FILENO);

  std::optional<Server> server;
  while (const std::optional<Message> request = receive_message(kWorkerSocket)) {
    try {
      if (request->at(0) == "start") server.emplace(*request);
      send_message(kWorkerSocket, {"ok", server.value().answer(*request)});
    } catch (const Error& error) {
      send_message(kWorkerSocket, {"error", concat(static_cast<int>(error.code())), error.what()});
    }
  }
}

}  // namespace structjit
