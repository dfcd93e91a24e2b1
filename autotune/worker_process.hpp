#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

// A child process that answers requests over a socket, and may die or hang at any time.
namespace structjit {

using Message = std::vector<std::string>;
using Seconds = std::chrono::duration<double>;

/// Where the child finds its end of the socket.
inline constexpr int kWorkerSocket = 3;

/// Both fail if the other end has gone.
bool send_message(int socket, const Message& message);
std::optional<Message> receive_message(int socket);

/// The child gave no answer. The message starts with "faulted" or "hung".
class WorkerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller asked to stop.
class Interrupted : public std::exception {};

class WorkerProcess {
 public:
  /// Runs `PROGRAM worker`. Throws an Error if it cannot.
  WorkerProcess(const std::string& program, std::function<bool()> should_stop);
  /// Kills the child.
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  /// Throws WorkerLost or Interrupted, after which the child must not be asked again.
  Message ask(const Message& request, Seconds patience);

 private:
  void wait_for_answer(Seconds patience) const;
  /// Returns its status, as waitpid gives it.
  int end_child();

  std::function<bool()> should_stop_;
  int socket_ = -1;
  pid_t child_ = 0;
};

}  // namespace structjit
