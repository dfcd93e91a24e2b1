#include "cache/user_files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "runtime/core/text.hpp"

namespace structjit::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience{30};

[[noreturn]] void fail_to(std::string_view action, const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorCode::invalid_argument, "could not ", action, " ", path.string(), ": ", cause);
}

void check_size(const fs::path& path, std::size_t bytes, std::size_t max_bytes) {
  if (bytes <= max_bytes) return;
  fail(ErrorCode::invalid_argument, path.string(), " is past the limit of ", max_bytes >> 20,
       " MiB for such a file");
}

std::string read_to_end(int descriptor, const fs::path& path, std::size_t max_bytes) {
  std::string bytes;
  std::array<char, 1 << 14> block{};
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
    check_size(path, bytes.size(), max_bytes);
  }
  return bytes;
}

struct stat status_of_regular_file(int descriptor, const fs::path& path) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_to("read", path);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::invalid_argument, path.string(), " is not a regular file");
  }
  return status;
}

/// A link stays a link, and the file keeps its permissions.
void replace(const fs::path& path, const struct stat& status, std::string_view bytes) {
  try {
    publish_file(fs::canonical(path), bytes, status.st_mode & ACCESSPERMS);
  } catch (const std::system_error& error) {
    fail(ErrorCode::invalid_argument, error.what());
  }
}

/// Returns false if another writer replaced the file while this one waited for it.
bool try_to_update(const fs::path& path, std::size_t max_bytes, const Edit& edit) {
  const WriterLock lock(path, O_RDWR | O_CREAT | O_NONBLOCK);
  const struct stat locked = status_of_regular_file(lock.descriptor(), path);
  struct stat named{};
  if (stat(path.c_str(), &named) != 0 || named.st_ino != locked.st_ino) return false;

  const std::optional<std::string> edited = edit(read_to_end(lock.descriptor(), path, max_bytes));
  if (!edited) return true;
  check_size(path, edited->size(), max_bytes);
  replace(path, locked, *edited);
  return true;
}

}  // namespace

WriterLock::WriterLock(const fs::path& path, int flags)
    : file_(open(path.c_str(), flags | O_CLOEXEC, DEFFILEMODE)) {
  if (file_.get() < 0) fail_to("write", path);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  // Any other failure means that the file system has no locks.
  while (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail(ErrorCode::unavailable, "another process has been writing ", path.string(), " for ",
           kPatience.count(), " s; it may have been stopped");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

std::string read_user_file(const fs::path& path, std::size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) fail_to("read", path);
  return read_to_end(file.get(), path, max_bytes);
}

void update_user_file(const fs::path& path, std::size_t max_bytes, const Edit& edit) {
  while (!try_to_update(path, max_bytes, edit)) std::this_thread::yield();
}

void write_user_file(const fs::path& path, std::string_view bytes) {
  std::error_code ignored;
  const bool is_new = !fs::exists(fs::symlink_status(path, ignored));
  // Opening it checks that it may be written, and gives a new one the user's usual permissions.
  const Descriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, DEFFILEMODE));
  if (file.get() < 0) fail_to("write", path);
  try {
    replace(path, status_of_regular_file(file.get(), path), bytes);
  } catch (const Error&) {
    if (is_new) fs::remove(path, ignored);
    throw;
  }
}

}  // namespace structjit::cache
