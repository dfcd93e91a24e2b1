#include "cache/key_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <map>
#include <set>
#include <string>
#include <thread>

#include "core/digest.hpp"
#include "core/locks.hpp"

namespace structjit::cache {

/// Never closed, since closing any descriptor of a file drops all of the process's locks on it.
struct LockFile {
  int descriptor = -1;
  std::set<off_t> held;  ///< Record locks do not keep a process's own threads apart.
};

namespace {

constinit std::mutex mutex;
constinit Lazy<std::map<std::pair<dev_t, ino_t>, LockFile>> files;

LockFile* open_once(const std::filesystem::path& path) {
  const GatedLock lock(mutex);
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) {
    const auto known = files.get().find({status.st_dev, status.st_ino});
    if (known != files.get().end()) return &known->second;
  }
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0 || fstat(descriptor, &status) != 0) return nullptr;
  LockFile& file = files.get()[{status.st_dev, status.st_ino}];
  file.descriptor = descriptor;
  return &file;
}

bool set_lock(const LockFile& file, short type, off_t byte) {
  const flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1, .l_pid = 0};
  return fcntl(file.descriptor, F_SETLK, &range) == 0;
}

enum class Attempt { taken, busy, unsupported };

Attempt try_lock(LockFile& file, off_t byte) {
  const GatedLock lock(mutex);
  if (file.held.contains(byte)) return Attempt::busy;
  if (!set_lock(file, F_WRLCK, byte)) {
    return errno == EAGAIN || errno == EACCES ? Attempt::busy : Attempt::unsupported;
  }
  file.held.insert(byte);
  return Attempt::taken;
}

}  // namespace

KeyLock::KeyLock(const std::filesystem::path& path, std::string_view key,
                 std::chrono::milliseconds patience)
    : byte_(std::stoll(digest({key}).substr(0, 15), nullptr, 16)) {
  LockFile* file = open_once(path);
  if (file == nullptr) return;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  Attempt attempt = try_lock(*file, byte_);
  while (attempt == Attempt::busy && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    attempt = try_lock(*file, byte_);
  }
  if (attempt == Attempt::taken) file_ = file;
}

KeyLock::~KeyLock() {
  if (file_ == nullptr) return;
  const GatedLock lock(mutex);
  set_lock(*file_, F_UNLCK, byte_);
  file_->held.erase(byte_);
}

}  // namespace structjit::cache
