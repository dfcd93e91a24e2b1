#include "runtime/cpu/loader.hpp"

#include <cmath>
#include <cstring>
#include <fstream>
#include <random>

#include "runtime/cpu/cpu.hpp"
#include "runtime/engine/compilation.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// Reaches code and data in each way that the compiler has.
constexpr const char* kSource = R"(
typedef float Floats __attribute__((vector_size(16)));
extern "C" double sin(double);
extern "C" double cos(double);
inline constexpr double kSquares[] = {0, 1, 4, 9, 16, 25, 36, 49};
static volatile char byte = 3;
static volatile short half = 500;
static volatile int word = 70000;
alignas(256) static volatile double total;
[[gnu::noinline]] inline double twice(double x) { return 2 * x; }
[[gnu::noinline]] static double tail_call(double x) { return sin(x); }
static double (*volatile functions[])(double) = {twice, cos};
static const char* const kNames[] = {"a", "b", "c", "d", "e", "f", "g", "h"};

extern "C" void entry(int i, double x, double* out) {
  out[0] = kSquares[i];
  out[1] = byte + half + word;
  total = total + x;
  out[2] = total;
  out[3] = twice(x) * 0.123456789;
  out[4] = tail_call(x);
  out[5] = functions[i % 2](x);
  double (*volatile taken)(double) = sin;
  out[6] = taken(-x);
  volatile Floats scaled = Floats{1.5f, 2.5f, 3.5f, 4.5f} * float(x);
  out[7] = scaled[2];
  out[8] = double((unsigned long)&total % 256);
  out[9] = *kNames[i];
})";

std::string object_of(const std::string& source, const Target& target = cpu::host_target()) {
  return cpu::compile(compile_job({"entry", source}, target)).bytes;
}

void check_refusal(const std::string& object, std::string_view cause) {
  check_error(ErrorCode::compile_failed, {"could not load a CPU kernel", cause},
              [&] { cpu::load_object(object, "entry"); });
}

/// Such as "r-xp", or "" if nothing is mapped there.
std::string permissions_at(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::uintptr_t begin = std::stoull(line, nullptr, 16);
    const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (begin <= address && address < end) return line.substr(line.find(' ') + 1, 4);
  }
  return "";
}

}  // namespace

TEST_CASE("loader: code finds its constants, variables, functions and libm") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  std::vector<Target> targets = cpu::named_targets_for(cpu::host_target());
  targets.push_back(cpu::host_target());
  for (const Target& target : targets) {
    const cpu::LoadedObject loaded = cpu::load_object(object_of(kSource, target), "entry");
    double total = 0;
    for (int i = 0; i < 8; ++i) {
      const double x = 0.25 * i + 1;
      std::vector<double> out(10, NAN);
      reinterpret_cast<void (*)(int, double, double*)>(loaded.entry)(i, x, out.data());
      total += x;
      CHECK(out == std::vector<double>{1.0 * i * i, 70503, total, 2 * x * 0.123456789, std::sin(x),
                                       i % 2 == 0 ? 2 * x : std::cos(x), std::sin(-x), 3.5 * x, 0,
                                       1.0 * ('a' + i)});
    }
  }
}

TEST_CASE("loader: code is not writable, and data is not executable") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const cpu::LoadedObject loaded = cpu::load_object(object_of(R"(
    static const int kConstant = 1;
    static int variable;
    extern "C" void entry(const int** out) { out[0] = &kConstant, out[1] = &variable; })"),
                                                    "entry");
  std::array<const int*, 2> data{};
  reinterpret_cast<void (*)(const int**)>(loaded.entry)(data.data());
  CHECK(permissions_at(loaded.entry) == "r-xp");
  CHECK(permissions_at(data[0]) == "r--p");
  CHECK(permissions_at(data[1]) == "rw-p");
}

TEST_CASE("loader: what it cannot run is refused by name") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  check_refusal(
      object_of(R"(extern "C" int getpid(); extern "C" int entry() { return getpid(); })"),
      "it uses getpid");
  check_refusal(object_of(R"(extern "C" void other() {})"), "no function entry");
  check_refusal(object_of(R"(thread_local int n; extern "C" int entry() { return ++n; })"),
                "thread-local");
  check_refusal(object_of(R"(extern "C" double sin(double); volatile double x; double y = sin(x);
                             extern "C" double entry() { return y; })"),
                "constructor");
  check_refusal(object_of(R"(char all[1 << 30]; extern "C" char* entry() { return all; })"),
                "128 MiB");
  const bool is_x86 = cpu::host_target().triple.starts_with("x86");
  check_refusal(object_of(kSource, cpu::named_target(is_x86 ? "aarch64" : "x86-64-v2")),
                "another kind of CPU");
}

TEST_CASE("loader: a damaged object file gives an error or loads, and never crashes") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const std::string object = object_of(kSource);
  for (std::size_t size = 0; size < object.size(); size += 7)
    check_refusal(object.substr(0, size), "damaged");

  std::size_t refused = 0;
  const auto try_to_load = [&](const std::string& damaged) {
    try {
      cpu::load_object(damaged, "entry");
    } catch (const Error& error) {
      CHECK(error.code() == ErrorCode::compile_failed);
      ++refused;
    }
  };
  std::mt19937 random(5);
  for (std::size_t i = 0; i < object.size(); ++i) {
    std::string damaged = object;
    damaged[i] = static_cast<char>(damaged[i] ^ 1 << random() % 8);
    try_to_load(damaged);
    // Offsets and sizes that wrap round when they are added.
    std::memset(&damaged[i], 0xff, std::min<std::size_t>(8, object.size() - i));
    try_to_load(damaged);
  }
  CHECK(refused > object.size() / 4);
}
