// Every candidate compiles for every target, with no device of that kind.

#include <regex>
#include <set>

#include "runtime/engine/compilation.hpp"
#include "runtime/ops/families.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// Between them: every operation, type and regime, and both passes.
constexpr std::array kProblems{
    R"({"op":"linear_recurrence","sequences":8192,"length":4096})",
    R"({"op":"linear_recurrence","dtype":"bf16","wide_c":true,"log_coefficients":true,"reverse":true,"sequences":65536,"length":128})",
    R"({"op":"linear_recurrence","dtype":"c64","backward":true,"grad_c":true,"sequences":4,"length":1048576})",
    R"({"op":"linear_recurrence","dtype":"f16","backward":true,"grad_c":true,"layout":"channels_last","coefficients":"constant",
        "sequences":4096,"channels":512,"length":4096})",
    R"({"op":"linear_recurrence","dtype":"f64","backward":true,"grad_c":true,"coefficients":"shared","unaligned":true,
        "sequences":512,"length":1024})",
    R"({"op":"linear_recurrence","dtype":"bf16","layout":"channels_last","sequences":64,"channels":64,"length":65536})",
    R"({"op":"butterfly_multiply","size":4096,"rows":8192})",
    R"({"op":"butterfly_multiply","dtype":"bf16","wide_twiddle":true,"blocks":"two","size":64,"rows":64})",
    R"({"op":"butterfly_multiply","backward":true,"grad_twiddle":true,"size":512,"rows":8192})",
    R"({"op":"butterfly_multiply","dtype":"c128","backward":true,"grad_twiddle":true,"size":16,"unaligned":true})",
    R"({"op":"bit_reverse","dtype":"c64"})",
    R"({"op":"hadamard_transform","dtype":"f16","size":32768,"rows":1024})",
    R"({"op":"spmm","dtype":"bf16","tile":128,"transposed":true,"column_major":true,"bias":"rows","activation":"gelu",
        "rows":8192,"inner":8192,"dense_columns":4096,"tiles":512})",
    R"({"op":"spmm","tile":16,"unaligned":true,"rows":512,"inner":512,"dense_columns":64,"tiles":128})",
    R"({"op":"spmm","dtype":"f16","tile":32,"scattered":true,"dense_columns":128})",
    R"({"op":"spmm","dtype":"f16","tile":64,"vector":true})",
    R"({"op":"sampled_product","dtype":"f16","tile":64})",
    R"({"op":"sampled_product","tile":1})",
    R"({"op":"attention","dtype":"bf16","head_dim":128,"band":"causal","key_heads":16,"queries":8192,"keys":8192})",
    R"({"op":"attention","dtype":"f16","head_dim":72,"mask":"blocks16","softcap":true,"alibi":true,"unaligned":true,
        "group":4,"keys":8192,"visible":1024})",
    R"({"op":"attention","dtype":"f16","head_dim":128,"backward":true,"mask":"blocks128","queries":4096,"keys":4096})",
    R"({"op":"ldr_steps","step":"multiply"})",
    R"({"op":"ldr_steps","step":"multiply_spectra","dtype":"f64"})",
    R"({"op":"ldr_steps","step":"matmul"})",
    R"({"op":"ldr_steps","step":"matmul","dtype":"f64"})",
    R"({"op":"ldr_steps","step":"walk","dtype":"f64"})",
    R"({"op":"ldr_steps","step":"powers"})",
    R"({"op":"ldr_steps","step":"permute"})",
    R"({"op":"ldr_steps","step":"balance"})",
    R"({"op":"block_mask","from_lists":true})",
    R"({"op":"fft","points":1024,"signals":16384})",
    R"({"op":"fft","dtype":"f64","kind":"dct2","padded":true,"points":64})",
    R"({"op":"fft","padded":true,"points":256,"signals":16384})",
    R"({"op":"fftconv","dtype":"bf16","pass":"gelu","points":128})",
    R"({"op":"welch","points":128})",
    R"({"op":"fft_steps"})",
    R"({"op":"blockdiag_multiply","dtype":"bf16","blocks":4,"outputs":256,"inputs":256,"monarch":true,
        "second_blocks":4,"second_outputs":256,"rows":8192})",
    R"({"op":"blockdiag_multiply","dtype":"f16","backward":true,"blocks":32,"outputs":32,"inputs":32,
        "monarch":true,"second_blocks":32,"second_outputs":32,"rows":4096})",
    R"({"op":"blockdiag_multiply","dtype":"c64","blocks":2,"inputs":100,"monarch":true})",
    R"({"op":"blockdiag_multiply","dtype":"f16","backward":true,"blocks":2,"outputs":27,"inputs":27,"rows":2})",
    R"({"op":"diag_mult","dtype":"c64","summed":true})"};

int number_before(const std::string& log, const std::string& words) {
  std::smatch match;
  return std::regex_search(log, match, std::regex("([0-9]+) " + words)) ? std::stoi(match[1]) : 0;
}

void check_binary(const Kernel& kernel, const Binary& binary, const Target& target) {
  INFO(kernel.source, binary.log);
  CHECK(binary.bytes.starts_with("\177ELF"));
  CHECK(binary.log.find("warning") == std::string::npos);
  if (target.kind == DeviceKind::cpu) return;
  // This is all that ptxas says when it runs wgmma one at a time, or ignores setmaxnreg.
  CHECK(binary.log.find("Performance Loss") == std::string::npos);
  REQUIRE(number_before(binary.log, "registers") > 0);
  CHECK(number_before(binary.log, "bytes smem") + kernel.dynamic_shared_bytes <=
        target.shared_memory_limit);
}

void check_target(std::string_view architecture) {
  const Target target = named_target(architecture);
  if (!compiler_or_skip(target)) return;
  std::set<std::string> seen;
  for (const std::string_view json : kProblems) {
    const Problem bucket = problem_from_json(json, operations());
    const Operation* operation = bucket.operation;
    for (const Config& config : operation->candidates(bucket, target)) {
      const auto plan = operation->plan(bucket, config, target);
      for (const Kernel& kernel : plan->kernels()) {
        if (!seen.insert(kernel.source).second) continue;
        check_binary(kernel, compile(compile_job(kernel, target), target, settings().nvrtc_library),
                     target);
      }
    }
  }
}

}  // namespace

TEST_CASE("targets: every candidate compiles for sm_75") { check_target("sm_75"); }
TEST_CASE("targets: every candidate compiles for sm_80") { check_target("sm_80"); }
TEST_CASE("targets: every candidate compiles for sm_89") { check_target("sm_89"); }
TEST_CASE("targets: every candidate compiles for sm_90a") { check_target("sm_90a"); }
TEST_CASE("targets: every candidate compiles for sm_100") { check_target("sm_100"); }
TEST_CASE("targets: every candidate compiles for sm_120") { check_target("sm_120"); }
TEST_CASE("targets: every candidate compiles for x86-64-v2") { check_target("x86-64-v2"); }
TEST_CASE("targets: every candidate compiles for x86-64-v4") { check_target("x86-64-v4"); }
TEST_CASE("targets: every candidate compiles for aarch64") { check_target("aarch64"); }
