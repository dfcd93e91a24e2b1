// Every candidate compiles for every target, with no device of that kind.

#include <bit>
#include <map>
#include <numeric>
#include <random>
#include <regex>
#include <set>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/user_code.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// A user's function for each field that holds one.
const UserCode& code_for(std::string_view field) {
  const std::map<std::string_view, std::string_view> texts{
      {"score_mod",
       "bf16[2] table with gradient, real gain\nreturn gain * tanh(score) + table(h, i - j);"},
      {"epilogue",
       "bf16[1] gate with gradient, bf16[2] skip with gradient\n"
       "return gate[column] * value + skip(row, column);"},
      {"combine", "f32[1] gate with gradient\nreturn gate[0] > 0 ? a + b : b;"},
      {"mask_mod", "int64[1] document, integer width\nreturn document[i] == floor_div(j, width);"}};
  return UserCode::from_text(field, texts.at(field));
}

/// What a field must take in some Problem. A size is tried small, middling and long.
std::vector<std::int64_t> values_to_cover(const Field& field) {
  std::vector<std::int64_t> values{0, 1};
  if (field.kind == Field::Kind::choice) {
    values.resize(field.choices.size());
    std::iota(values.begin(), values.end(), 0);
  } else if (field.kind == Field::Kind::code) {
    values = {0, std::bit_cast<std::int64_t>(&code_for(field.name))};
  } else if (field.kind == Field::Kind::count) {
    values = {2, 4096};
  } else if (field.name == "n" && field.least == 0) {
    values = {0, 96};  // An fft's, which must suit its points.
  } else if (field.name == "radices") {
    values = {0, 1 << 10 | 1};
  } else if (field.kind == Field::Kind::size) {
    values = {16, std::min<std::int64_t>(field.largest, 256),
              std::min<std::int64_t>(field.largest, 1 << 17)};
  } else if (field.kind == Field::Kind::multiple) {
    values = {9 * field.step, 16 * field.step};
  }
  return values;
}

bool is_served(const Problem& bucket, const Target& target) {
  try {
    return !bucket.operation->candidates(bucket, target).empty();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    return false;
  }
}

/// A few Problems in which each field takes each of its values, and the policy offers each kind of
/// kernel. They are the best of many draws, and each target draws its own.
std::vector<Problem> covering_problems(const Operation& operation, const Target& target) {
  std::seed_seq seed(target.architecture.begin(), target.architecture.end());
  std::mt19937_64 random(seed);
  std::vector<std::pair<Problem, std::set<std::string>>> drawn;
  for (int draw = 0; draw < 500; ++draw) {
    Problem bucket{&operation};
    std::set<std::string> covered;
    for (const Field& field : operation.fields()) {
      const std::vector<std::int64_t> values = values_to_cover(field);
      bucket.values.push_back(values[random() % values.size()]);
      covered.insert(concat(field.name, "=", bucket.values.back()));
    }
    if (!is_served(bucket, target)) continue;
    for (const Config& config : operation.candidates(bucket, target)) covered.insert(config.kernel);
    drawn.emplace_back(bucket, covered);
  }
  REQUIRE_MESSAGE(!drawn.empty(), operation.name());

  std::vector<Problem> chosen;
  for (;;) {
    const auto [bucket, covered] =
        std::ranges::max(drawn, {}, [](const auto& draw) { return draw.second.size(); });
    if (covered.empty()) return chosen;
    chosen.push_back(bucket);
    for (auto& draw : drawn) {
      for (const std::string& done : covered) draw.second.erase(done);
    }
  }
}

int number_before(const std::string& log, const std::string& words) {
  std::smatch match;
  return std::regex_search(log, match, std::regex("([0-9]+) " + words)) ? std::stoi(match[1]) : 0;
}

void check_binary(const KernelInstance& kernel, const Binary& binary, const Target& target) {
  INFO(binary.log);
  CHECK(binary.bytes.starts_with("\177ELF"));
  CHECK(binary.log.find("warning") == std::string::npos);
  if (target.kind == DeviceKind::cpu) return;
  // This is all that ptxas says when it runs wgmma one at a time, or ignores setmaxnreg.
  CHECK(binary.log.find("Performance Loss") == std::string::npos);
  REQUIRE(number_before(binary.log, "registers") > 0);
  CHECK(number_before(binary.log, "bytes smem") + kernel.dynamic_shared_bytes <=
        target.shared_memory_limit);
}

/// The tensor cores serve only lengths that lie between the sizes above.
std::vector<Problem> narrow_convolutions(const Operation& operation) {
  if (operation.name() != "fftconv") return {};
  std::vector<Problem> problems;
  for (const char* fields : {R"("dtype": "f16", "pass": "gelu_gradient", "points": 1024)",
                             R"("dtype": "bf16", "pass": "plain", "points": 32768)"})
    problems.push_back(
        problem_from_json(concat(R"({"op": "fftconv", )", fields, "}"), operations()));
  return problems;
}

void check_target(std::string_view architecture) {
  const Target target = named_target(architecture);
  if (!compiler_or_skip(target)) return;
  std::set<std::string> seen;
  std::vector<KernelInstance> kernels;
  for (const Operation* operation : built_in_operations()) {
    std::vector<Problem> buckets = covering_problems(*operation, target);
    std::ranges::copy(narrow_convolutions(*operation), std::back_inserter(buckets));
    for (const Problem& bucket : buckets) {
      INFO(to_json(bucket));
      for (const Config& config : operation->candidates(bucket, target)) {
        const auto plan = operation->plan(bucket, config, target);
        std::ranges::copy_if(
            plan->kernels(), std::back_inserter(kernels),
            [&](const KernelInstance& kernel) { return seen.insert(kernel.source).second; });
      }
    }
  }
  for (const KernelInstance& kernel : kernels) {
    INFO(kernel.source);
    check_binary(kernel, compile(compile_job(kernel, target), target, settings().nvrtc_library),
                 target);
  }
}

}  // namespace

TEST_CASE("targets: every candidate compiles for sm_75") { check_target("sm_75"); }
TEST_CASE("targets: every candidate compiles for sm_80") { check_target("sm_80"); }
TEST_CASE("targets: every candidate compiles for sm_86") { check_target("sm_86"); }
TEST_CASE("targets: every candidate compiles for sm_87") { check_target("sm_87"); }
TEST_CASE("targets: every candidate compiles for sm_89") { check_target("sm_89"); }
TEST_CASE("targets: every candidate compiles for sm_90a") { check_target("sm_90a"); }
TEST_CASE("targets: every candidate compiles for sm_100") { check_target("sm_100"); }
TEST_CASE("targets: every candidate compiles for sm_110") { check_target("sm_110"); }
TEST_CASE("targets: every candidate compiles for sm_120") { check_target("sm_120"); }
TEST_CASE("targets: every candidate compiles for x86-64-v2") { check_target("x86-64-v2"); }
TEST_CASE("targets: every candidate compiles for x86-64-v4") { check_target("x86-64-v4"); }
TEST_CASE("targets: every candidate compiles for aarch64") { check_target("aarch64"); }
