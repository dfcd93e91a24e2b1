#include "autotune/remote_bench.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <ranges>
#include <stdexcept>
#include <system_error>

#include <structjit/diagnostics.hpp>

#include "cache/files.hpp"
#include "core/host_limits.hpp"
#include "core/shared_library.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/selection.hpp"

namespace structjit {
namespace {

/// Where the child finds its end of the socket.
constexpr int kWorkerSocket = 3;

/// The child gave no answer. The message starts with "faulted" or "hung".
class WorkerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A message is one packet, with nulls between its parts. This is within Linux's default limit.
constexpr std::size_t kMaxPacketBytes = 1 << 17;
constexpr int kPollMilliseconds = 50;

/// Returns 0, or the number of the error.
int spawn(pid_t& child, std::string program, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, kWorkerSocket);
  // In a group of its own it does not get Ctrl-C, which would look like a candidate's fault.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  const UnboundScope unbound;
  std::string command = "worker";
  const std::array<char*, 3> arguments{program.data(), command.data(), nullptr};
  const int error =
      posix_spawn(&child, program.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// Both fail if the other end has gone.
bool send_message(int socket, const Message& message) {
  const std::string packet = join(message, std::string_view("\0", 1));
  const std::size_t bytes = std::min(packet.size(), kMaxPacketBytes);
  return TEMP_FAILURE_RETRY(send(socket, packet.data(), bytes, MSG_NOSIGNAL)) >= 0;
}

std::optional<Message> receive_message(int socket) {
  std::string packet(kMaxPacketBytes, '\0');
  const ssize_t bytes = TEMP_FAILURE_RETRY(recv(socket, packet.data(), packet.size(), 0));
  if (bytes <= 0) return {};
  packet.resize(static_cast<std::size_t>(bytes));
  Message message;
  for (const auto& part : std::views::split(packet, '\0')) {
    message.emplace_back(part.begin(), part.end());
  }
  return message;
}

/// For compiling and setting up, which take seconds on an idle machine.
constexpr Seconds kLongPatience{300};

/// A message has room for this many.
constexpr std::size_t kCandidatesPerRequest = 128;

/// A number that concat wrote into a Message.
double number_from(const std::string& text) {
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::atomic<bool> is_own_worker{false};

std::string default_tool() {
  if (is_own_worker) return "/proc/self/exe";
  std::error_code error;
  const std::filesystem::path beside = own_folder() / "structjit";
  return is_regular_file(beside, error) ? beside
                                        : own_folder() / STRUCTJIT_LIB_TO_BIN / "structjit";
}

bool is_built_in(const Operation* operation) {
  return std::ranges::any_of(built_in_families(), [&](const Family* family) {
    return std::ranges::count(family->operations, operation) > 0;
  });
}

// The worker's side. It answers "ok" RESULT, or "error" CODE MESSAGE, to:
//
//   start    VERSION KIND INDEX CACHE_DIR CACHE_MAX_BYTES THREADS NVRTC
//   compile  SECONDS PROBLEM CONFIG PROBLEM CONFIG ...
//   open     PROBLEM cold|""     "cold" if timings start with an empty cache
//   load     CONFIG
//   check    CONFIG              what is wrong, if anything
//   assess   CONFIG              "ERROR BOUND BYTES"
//   measure  CONFIG              seconds
//   copy                         seconds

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

/// A child process that answers requests over a socket, and may die or hang at any time.
class WorkerProcess {
 public:
  /// Runs `PROGRAM worker`. Throws an Error if it cannot.
  WorkerProcess(const std::string& program, std::function<bool()> should_stop)
      : should_stop_(std::move(should_stop)) {
    std::array<int, 2> ends{-1, -1};
    int error = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
    const cache::Descriptor childs_end(ends[1]);
    if (error == 0) error = spawn(child_, program, childs_end.get());
    if (error != 0) {
      close(ends[0]);
      fail(ErrorCode::unavailable, "could not start ", program,
           ", in which candidates are run: ", std::generic_category().message(error));
    }
    socket_ = ends[0];
  }

  /// Kills the child.
  ~WorkerProcess() {
    end_child();
    close(socket_);
  }

  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  /// Throws WorkerLost or Interrupted, after which the child must not be asked again.
  Message ask(const Message& request, Seconds patience) {
    if (send_message(socket_, request)) {
      wait_for_answer(patience);
      if (std::optional<Message> answer = receive_message(socket_)) return std::move(*answer);
    }
    const int status = end_child();
    throw WorkerLost(WIFSIGNALED(status)
                         ? concat("faulted: the worker died of signal ", WTERMSIG(status), " (",
                                  strsignal(WTERMSIG(status)), ")")
                         : concat("faulted: the worker exited with status ", WEXITSTATUS(status)));
  }

 private:
  void wait_for_answer(Seconds patience) const {
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
      if (should_stop_ && should_stop_()) throw Interrupted();
      pollfd watched{.fd = socket_, .events = POLLIN, .revents = 0};
      if (poll(&watched, 1, kPollMilliseconds) > 0) return;
      if (std::chrono::steady_clock::now() - start > patience) {
        throw WorkerLost(concat("hung: no answer within ", patience.count(), " s"));
      }
    }
  }

  /// Returns its status, as waitpid gives it.
  int end_child() {
    int status = 0;
    if (const pid_t child = std::exchange(child_, 0); child > 0) {
      kill(child, SIGKILL);
      TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    }
    return status;
  }

  std::function<bool()> should_stop_;
  int socket_ = -1;
  pid_t child_ = 0;
};

RemoteBench::RemoteBench(Device device, const TuneOptions& options)
    : device_(device), options_(options) {
  check_seconds("timeout", options.timeout_seconds);
}

RemoteBench::~RemoteBench() = default;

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
  if (options_.tool.empty() && !is_own_worker && !is_built_in(problem.operation)) {
    fail(ErrorCode::invalid_argument, "the structjit tool does not know ",
         problem.operation->name(),
         "; a program that registers it must call serve_if_worker to tune it");
  }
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
  const std::string tool = options_.tool.empty() ? default_tool() : options_.tool;
  worker_ = std::make_unique<WorkerProcess>(tool, options_.should_stop);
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

bool serve_if_worker(int argc, const char* const* argv) {
  is_own_worker = true;
  // The socket tells a RemoteBench from a user who gives the program that argument.
  int type = 0;
  socklen_t size = sizeof(type);
  if (argc != 2 || std::string_view(argv[1]) != "worker" ||
      getsockopt(kWorkerSocket, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_SEQPACKET)
    return false;
  serve_bench();
  return true;
}

}  // namespace structjit
