#include "cache/store.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>

#include "cache/files.hpp"
#include "cache/record.hpp"
#include "core/digest.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::cache;
using namespace structjit::testing;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

namespace {

std::string key(char digit) { return digest({{&digit, 1}}); }

}  // namespace

TEST_CASE("cache: no damaged entry is accepted") {
  const Entry entry{R"({"a":1})", std::string("binary\n\0code", 12)};
  const std::string file = encode("key", entry);
  const Entry decoded = decode("key", file).value();
  CHECK(decoded.metadata == entry.metadata);
  CHECK(decoded.payload == entry.payload);
  CHECK_FALSE(decode("other key", file).has_value());

  int accepted = 0;
  for (std::size_t byte = 0; byte < file.size(); ++byte) {
    accepted += decode("key", file.substr(0, byte)).has_value();
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = file;
      flipped[byte] = static_cast<char>(flipped[byte] ^ (1 << bit));
      accepted += decode("key", flipped).has_value();
    }
  }
  CHECK(accepted == 0);
}

TEST_CASE("cache: the kernels used least recently go first, and records stay") {
  const TemporaryFolder folder;
  Store store(folder.path(), 3500);
  const Entry entry{"{}", std::string(1000, 'x')};
  store.write(Shelf::records, key('e'), entry);
  auto time = fs::file_time_type::clock::now() - 3h;
  for (const std::string& name : {key('a'), key('b'), key('c')}) {
    store.write(Shelf::kernels, name, entry);
    fs::last_write_time(store.folder_of(Shelf::kernels) / name, time += 1min);
  }
  const fs::path abandoned =
      store.folder_of(Shelf::kernels) / concat(key('z'), kTemporaryMark, "123456");
  std::ofstream(abandoned) << "half";
  fs::last_write_time(abandoned, time);

  CHECK(store.read(Shelf::kernels, key('a')).has_value());
  store.write(Shelf::kernels, key('d'), entry);
  CHECK_FALSE(store.read(Shelf::kernels, key('b')).has_value());
  CHECK_FALSE(fs::exists(abandoned));
  CHECK(store.list(Shelf::kernels).size() == 3);
  CHECK(store.read(Shelf::records, key('e')).has_value());
}

TEST_CASE("cache: a folder that others can write to is not trusted") {
  const TemporaryFolder folder;
  Store store(folder.path(), 1 << 20);
  store.write(Shelf::kernels, key('a'), {"{}"});
  const fs::path own = store.folder_of(Shelf::kernels).parent_path();
  CHECK(fs::status(own).permissions() == fs::perms::owner_all);

  const Warnings warnings;
  fs::permissions(own, fs::perms::all);
  CHECK_FALSE(store.read(Shelf::kernels, key('a')).has_value());
  store.write(Shelf::kernels, key('b'), {"{}"});
  CHECK(store.list(Shelf::kernels).empty());
  CHECK(list_entries(store.folder_of(Shelf::kernels)).size() == 1);
  CHECK(warnings.messages.size() == 1);
}

TEST_CASE("cache: a rename that fails costs one warning, and leaves nothing") {
  const TemporaryFolder folder;
  Store store(folder.path(), 1 << 20);
  store.write(Shelf::records, key('a'), {"{}"});
  fs::create_directories(store.folder_of(Shelf::kernels) / key('f') / "inside");
  const Warnings warnings;
  store.write(Shelf::kernels, key('f'), {"{}"});
  store.write(Shelf::kernels, key('f'), {"{}"});
  CHECK_FALSE(store.read(Shelf::kernels, key('f')).has_value());
  CHECK(store.list(Shelf::kernels).empty());
  CHECK(warnings.messages.size() == 1);
}

TEST_CASE("cache: a record in a later format is not written over") {
  const TemporaryFolder folder;
  Store store(folder.path(), 1 << 20);
  REQUIRE(store.write(Shelf::records, key('a'), {"{}"}));
  const auto path = store.folder_of(Shelf::records) / key('a');
  write_file(path, "structjit 2 later");
  CHECK_FALSE(store.write(Shelf::records, key('a'), {"{}"}));
  CHECK(contents_of(path) == "structjit 2 later");
}

TEST_CASE("cache: a lock keeps out other threads, for its own key alone") {
  const TemporaryFolder folder;
  Store store(folder.path(), 1 << 20);
  const auto another_thread_gets = [&](const std::string& key) {
    return std::async(std::launch::async, [&] { return store.lock(key, 20ms).held(); }).get();
  };
  {
    const KeyLock lock = store.lock("a", 0ms);
    CHECK(lock.held());
    CHECK_FALSE(another_thread_gets("a"));
    CHECK(another_thread_gets("b"));
  }
  CHECK(another_thread_gets("a"));
}

TEST_CASE("cache: a stopped holder is waited on for a bounded time, and a dead one not at all") {
  const TemporaryFolder folder;
  Store store(folder.path(), 1 << 20);
  const pid_t holder = fork();
  if (holder == 0) {
    const KeyLock lock = store.lock("a", 0ms);
    _exit(raise(SIGSTOP));
  }
  waitpid(holder, nullptr, WUNTRACED);
  CHECK_FALSE(store.lock("a", 50ms).held());
  kill(holder, SIGKILL);
  waitpid(holder, nullptr, 0);
  CHECK(store.lock("a", 0ms).held());
}

// Every later version must read this text.
TEST_CASE("cache: a tuning record in format 1 opens") {
  const std::string stored =
      R"({"format":1,"device_model":"A","problem":{"op":"linear_recurrence","length":9},)"
      R"("config":"walk span=4","exhaustive":true,"attempts":[{"config":"walk span=4",)"
      R"("seconds":0.5,"verdict":""}]})";
  const Record record = record_from_json(stored).value();
  CHECK(record.config == "walk span=4");
  CHECK(record.attempts.at(0).seconds == 0.5);
  CHECK(to_json(record) == stored);
  CHECK_FALSE(record_from_json(R"({"format":1})").has_value());
  CHECK_FALSE(record_from_json("not JSON").has_value());
}
