#include "autotune/worker_process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ranges>
#include <system_error>
#include <utility>

#include "cache/files.hpp"
#include "core/host_limits.hpp"
#include "core/text.hpp"

namespace structjit {
namespace {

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

}  // namespace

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

WorkerProcess::WorkerProcess(const std::string& program, std::function<bool()> should_stop)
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

WorkerProcess::~WorkerProcess() {
  end_child();
  close(socket_);
}

Message WorkerProcess::ask(const Message& request, Seconds patience) {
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

void WorkerProcess::wait_for_answer(Seconds patience) const {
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

int WorkerProcess::end_child() {
  int status = 0;
  if (const pid_t child = std::exchange(child_, 0); child > 0) {
    kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  }
  return status;
}

}  // namespace structjit
