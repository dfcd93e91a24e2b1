#include "cache/store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <set>
#include <system_error>
#include <thread>

#include "cache/files.hpp"
#include "core/digest.hpp"
#include "core/environment.hpp"
#include "core/locks.hpp"
#include "core/log.hpp"

namespace structjit::cache {

/// Never closed, since closing any descriptor of a file drops all of the process's locks on it.
struct LockFile {
  int descriptor = -1;
  std::set<off_t> held;  ///< Record locks do not keep a process's own threads apart.
};

namespace {

namespace fs = std::filesystem;

constinit std::mutex mutex;
constinit Lazy<std::map<std::pair<dev_t, ino_t>, LockFile>> lock_files;

LockFile* open_once(const std::filesystem::path& path) {
  const GatedLock lock(mutex);
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) {
    const auto known = lock_files.get().find({status.st_dev, status.st_ino});
    if (known != lock_files.get().end()) return &known->second;
  }
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0 || fstat(descriptor, &status) != 0) return nullptr;
  LockFile& file = lock_files.get()[{status.st_dev, status.st_ino}];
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

fs::path own_subfolder(const fs::path& folder) {
  if (folder.empty()) return {};
  std::error_code error;
  return fs::absolute(folder, error) / concat("user-", geteuid());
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

Store::Store(const fs::path& folder, std::uint64_t max_bytes)
    : root_(own_subfolder(folder)), max_bytes_(max_bytes) {}

fs::path Store::folder_of(Shelf shelf) const { return root_ / name_of(shelf); }

std::optional<Entry> Store::read(Shelf shelf, const std::string& key) {
  if (!exists_and_is_private()) return {};
  const fs::path path = folder_of(shelf) / key;
  const std::optional<std::string> file = read_file(path);
  if (!file) return {};
  std::optional<Entry> entry = decode(key, *file);
  if (entry) {
    // Many file systems do not keep the time of access, so the time of change stands for it.
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  } else {
    log(LogLevel::info, "passing over the damaged cache entry ", path.string());
  }
  return entry;
}

bool Store::write(Shelf shelf, const std::string& key, const Entry& entry) {
  if (!create()) return false;
  const fs::path path = folder_of(shelf) / key;
  // A later version that shares this cache may have left a record, which cannot be made again.
  if (shelf == Shelf::records && has_newer_format(read_file(path).value_or(""))) return false;
  const std::string file = encode(key, entry);
  try {
    publish_file(path, file, S_IRUSR | S_IWUSR);
  } catch (const std::system_error& error) {
    warn_once(error.what());
    return false;
  }
  // Another process may have replaced the file with its own, or evicted it, by now.
  const std::optional<std::string> stored = read_file(path);
  std::error_code error;
  if (stored ? !decode(key, *stored) : fs::exists(path, error)) {
    warn_once(concat(path.string(), " did not read back as it was written"));
    return false;
  }
  if (shelf == Shelf::kernels) evict();
  return true;
}

KeyLock Store::lock(const std::string& key, std::chrono::milliseconds patience) {
  if (!create()) return {};
  return {root_ / "lock", key, patience};
}

std::vector<StoredFile> Store::list(Shelf shelf) const {
  return exists_and_is_private() ? list_entries(folder_of(shelf)) : std::vector<StoredFile>();
}

// The entries are code, so nobody else may be able to change them.
bool Store::exists_and_is_private() const {
  struct stat status{};
  if (root_.empty() || lstat(root_.c_str(), &status) != 0) return false;
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    warn_once(concat(root_.string(),
                     " is not a folder of this user's; remove it, or name another "
                     "in STRUCTJIT_CACHE_DIR"));
    return false;
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    warn_once(concat("others can write to ", root_.string(),
                     ", which holds code; if you trust them, run chmod -R go-w on it. On "
                     "Kubernetes fsGroup does this at every mount, unless fsGroupChangePolicy is "
                     "OnRootMismatch"));
    return false;
  }
  return true;
}

bool Store::create() {
  if (root_.empty()) {
    // Otherwise the program has turned the cache off itself.
    if (cache_dir_from_environment().empty())
      warn_once("neither STRUCTJIT_CACHE_DIR nor HOME names a folder");
    return false;
  }
  const auto make_private_folder = [&](const fs::path& folder) {
    if (mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST) return true;
    const std::error_code error(errno, std::generic_category());
    warn_once(concat("could not create ", folder.string(), ": ", error.message()));
    return false;
  };
  std::error_code reported_below;
  fs::create_directories(root_.parent_path(), reported_below);
  return make_private_folder(root_) && exists_and_is_private() &&
         make_private_folder(folder_of(Shelf::kernels)) &&
         make_private_folder(folder_of(Shelf::records));
}

void Store::evict() const {
  const std::vector<StoredFile> files = list(Shelf::kernels);
  std::uint64_t total = 0;
  for (const StoredFile& file : files) total += file.bytes;
  for (const StoredFile& file : files) {
    if (file.is_temporary() ? file.is_abandoned() : total > max_bytes_) {
      std::error_code already_gone;
      fs::remove(file.path, already_gone);
      total -= file.bytes;
    }
  }
}

void Store::warn_once(std::string_view reason) const {
  if (warned_.exchange(true)) return;
  log(LogLevel::warning,
      "the disk cache does not work, so kernels are kept in memory only: ", reason);
}

}  // namespace structjit::cache
