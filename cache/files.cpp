#include "cache/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <thread>

#include "core/digest.hpp"
#include "core/text.hpp"

namespace structjit::cache {
namespace {

namespace fs = std::filesystem;

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

constexpr std::chrono::seconds kPatience{30};

[[noreturn]] void fail_to(std::string_view action, const fs::path& path) {
  const std::error_code cause(errno, std::generic_category());
  throw FileError(concat("could not ", action, " ", path.string(), ": ", cause.message()), cause);
}

void check_size(const fs::path& path, std::size_t bytes, std::size_t max_bytes) {
  if (bytes <= max_bytes) return;
  fail(ErrorCode::invalid_argument, path.string(), " is past the limit of ", max_bytes >> 20,
       " MiB for such a file");
}

/// zlib reads plain and compressed files alike.
std::string read_to_end(int descriptor, const fs::path& path, std::size_t max_bytes) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(
      gzdopen(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "rb"), gzclose);
  if (!file) fail_to("read", path);
  std::string bytes;
  std::array<char, 1 << 14> block{};
  for (int count = 0; (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    bytes.append(block.data(), static_cast<std::size_t>(count));
    check_size(path, bytes.size(), max_bytes);
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) fail_to("read", path);
  if (status != Z_OK) {
    fail(ErrorCode::invalid_argument, path.string(), " is compressed, and truncated or damaged");
  }
  return bytes;
}

std::string gzip(std::string_view bytes) {
  constexpr int kGzipWindowBits = 16 + MAX_WBITS;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindowBits, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    fail(ErrorCode::out_of_memory, "there is no memory to compress a file");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, deflateEnd);
  std::string packed;
  std::array<Bytef, 1 << 14> block{};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    const std::string_view part = bytes.substr(0, block.size());
    stream.next_in = reinterpret_cast<const Bytef*>(part.data());
    stream.avail_in = static_cast<uInt>(part.size());
    stream.next_out = block.data();
    stream.avail_out = block.size();
    status = deflate(&stream, bytes.empty() ? Z_FINISH : Z_NO_FLUSH);
    bytes.remove_prefix(part.size() - stream.avail_in);
    packed.append(block.data(), stream.next_out);
  }
  return packed;
}

/// Other programs take a file's compression from its name.
void check_extension(const fs::path& path) {
  if (std::ranges::count(std::array{".bz2", ".xz", ".zip", ".zst"}, path.extension()) == 0) return;
  fail(ErrorCode::invalid_argument, path.string(),
       " names a compression that structjit does not write; use .gz, or none");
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
    const mode_t mode = status.st_mode & ACCESSPERMS;
    const bool compressed = path.extension() == ".gz";
    publish_file(fs::canonical(path), compressed ? std::string_view(gzip(bytes)) : bytes, mode);
  } catch (const std::system_error& error) {
    throw FileError(error.what(), error.code());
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

std::string first_line(const SealedFile& kind, std::string_view rest) {
  return concat(kind.magic, " ", kind.format, " ", digest({rest}), "\n");
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  std::string bytes(static_cast<std::size_t>(status.st_size), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.get(), bytes.data() + done, bytes.size() - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return {};
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return bytes;
}

void publish_file(const std::filesystem::path& path, std::string_view bytes, mode_t mode) {
  std::string temporary = concat(path.string(), kTemporaryMark, "XXXXXX");
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (file.get() >= 0 && fchmod(file.get(), mode) == 0 && write_all(file.get(), bytes) &&
      fdatasync(file.get()) == 0 && std::rename(temporary.c_str(), path.c_str()) == 0) {
    return;
  }
  const int error = errno;
  if (file.get() >= 0) unlink(temporary.c_str());
  throw std::system_error(error, std::generic_category(), "could not write " + path.string());
}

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

void check_can_write_in(const fs::path& folder) {
  std::error_code ignored;
  fs::path nearest = fs::absolute(folder, ignored);
  while (nearest.has_relative_path() && !fs::exists(nearest, ignored))
    nearest = nearest.parent_path();
  // The dot makes a plain file fail too.
  if (faccessat(AT_FDCWD, (nearest / ".").c_str(), W_OK | X_OK, AT_EACCESS) != 0)
    fail_to("write", folder);
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  const auto resolved = [](const fs::path& path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  return !first.empty() && !resolved(first).empty() && resolved(first) == resolved(second);
}

void update_user_file(const fs::path& path, std::size_t max_bytes, const Edit& edit) {
  check_extension(path);
  while (!try_to_update(path, max_bytes, edit)) std::this_thread::yield();
}

void write_user_file(const fs::path& path, std::string_view bytes) {
  check_extension(path);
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

std::string SealedFile::seal(std::string_view rest) const {
  return concat(first_line(*this, rest), rest);
}

std::string_view SealedFile::open(std::string_view file) const {
  if (!file.starts_with(concat(magic, " ")))
    fail(ErrorCode::invalid_argument, "it is not ", description);
  int found = 0;
  std::from_chars(file.data() + magic.size() + 1, file.data() + file.size(), found);
  if (found > format) {
    fail(ErrorCode::invalid_argument, "it has format ", found, ", but this structjit reads up to ",
         format, "; a newer one is needed");
  }
  const std::string_view rest = file.substr(file.find('\n') + 1);
  if (!file.starts_with(first_line(*this, rest))) {
    fail(ErrorCode::invalid_argument, "its checksum is wrong, so it is truncated or damaged");
  }
  return rest;
}

}  // namespace structjit::cache
