#include <fstream>
#include <future>
#include <random>

#include "cache/files.hpp"
#include "cache/store.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

DEVICE_TEST("caching: a kernel is compiled, then found in memory, then on disk") {
  const TemporaryFolder cache;
  CountingScan scan(stream, 4, 100);
  const Stream first = stream.with_settings(cache.fresh_settings());
  CHECK(scan.count(first).compiles == 1);
  const Stats warm = scan.count(first);
  CHECK(warm.compiles + warm.disk_hits == 0);
  const Stats restarted = scan.count(stream.with_settings(cache.fresh_settings()));
  CHECK(restarted.compiles == 0);
  CHECK(restarted.disk_hits == 1);
}

DEVICE_TEST("caching: each of a plan's kernels is compiled once, with a cache or without") {
  Buffer<float> data(stream.device(), {2, 100, 15});
  const Buffer<float> weights(stream.device(), {3, 5, 5});
  const TensorView<float> x(stream.device(), data.data(), {100, 15});
  const TensorView<float> y(stream.device(), data.data() + 1500, {100, 15});
  const auto count = [&](const Settings& settings) {
    const Stats before = stats();
    prepare(stream.with_settings(settings), [&](const Stream& on) {
      blockdiag_butterfly_multiply(on, x, weights.view(), weights.view(), y);
    });
    return std::pair(stats().compiles - before.compiles, stats().disk_hits - before.disk_hits);
  };
  const TemporaryFolder cache;
  const auto [kernels, hits] = count(cache.fresh_settings());
  CHECK(kernels > 1);
  CHECK(hits == 0);
  CHECK(cache::Store(cache.path(), 0).list(cache::Shelf::kernels).size() == kernels);
  CHECK(count(cache.fresh_settings()) == std::pair<std::uint64_t, std::uint64_t>(0, kernels));

  write_file(cache.path() / "file", "");
  Settings unusable = cache.fresh_settings();
  unusable.cache_dir = cache.path() / "file";
  CHECK(count(unusable) == std::pair<std::uint64_t, std::uint64_t>(kernels, 0));
}

DEVICE_TEST("caching: a damaged entry is rebuilt") {
  const TemporaryFolder cache;
  CountingScan scan(stream, 4, 100);
  scan.count(stream.with_settings(cache.fresh_settings()));
  const auto path = cache::Store(cache.path(), 0).list(cache::Shelf::kernels).at(0).path;
  const std::string good = cache::read_file(path).value();
  std::string flipped = good;
  flipped[good.size() - 100] ^= 1;
  for (const std::string& damaged : {good.substr(0, good.size() / 2), std::string(), flipped}) {
    std::ofstream(path, std::ios::binary) << damaged;
    const Stats stats = scan.count(stream.with_settings(cache.fresh_settings()));
    CHECK(stats.compiles == 1);
    CHECK(stats.disk_hits == 0);
    CHECK(cache::read_file(path) == good);
  }
}

DEVICE_TEST("caching: with the JIT off, a miss names the problem and writes nothing") {
  const TemporaryFolder cache;
  CountingScan scan(stream, 4, 100);
  Settings no_jit = cache.fresh_settings(TuneMode::quick);
  no_jit.jit = false;
  check_error(ErrorCode::cache_miss,
              {"JIT is off", R"("op":"linear_recurrence")", R"("length":100)"},
              [&] { scan(stream.with_settings(no_jit)); });
  CHECK(scan.is_untouched());
  scan.count(stream.with_settings(cache.fresh_settings()));
  CHECK(scan.count(stream.with_settings(no_jit)).disk_hits == 1);
}

DEVICE_TEST("caching: a thousand random lengths need few kernels") {
  const TemporaryFolder cache;
  const Stream fresh = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  Buffer<float> memory(stream, {2, 1 << 18}, std::vector<float>(1 << 19));
  std::mt19937 random(5);
  const std::uint64_t before = stats().compiles;
  for (int call = 0; call < 1000; ++call) {
    const auto length =
        static_cast<std::int64_t>(std::exp2(std::uniform_real_distribution<>(0, 18)(random)));
    const TensorView<float> y(stream.device(), memory.data(), {2, length});
    linear_recurrence(fresh, y, y, y);
  }
  stream.synchronize();
  CHECK(stats().compiles - before <= 30);
}

DEVICE_TEST("caching: threads that meet a problem together compile it once") {
  const TemporaryFolder cache;
  const Settings shared = cache.fresh_settings();
  const std::uint64_t before = stats().compiles;
  std::vector<std::future<bool>> threads(8);
  for (std::future<bool>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      const Stream own = Stream::create(stream.device()).with_settings(shared);
      CountingScan scan(own, 64, 1000);
      bool right = true;
      for (int repeat = 0; repeat < 20; ++repeat) {
        scan.reset();
        scan(own);
        right &= scan.is_right();
      }
      return right;
    });
  }
  for (std::future<bool>& thread : threads) CHECK(thread.get());
  CHECK(stats().compiles - before == 1);
}
