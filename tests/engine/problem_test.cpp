#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

Problem parse(std::string_view fields) {
  return problem_from_json(concat(R"({"op":"linear_recurrence",)", fields, "}"), operations());
}

}  // namespace

TEST_CASE("problems: JSON round trip, defaults and buckets") {
  const Problem problem = parse(R"("length":4001,"dtype":"bf16","reverse":true)");
  CHECK(problem_from_json(to_json(problem), operations()) == problem);
  CHECK(to_minimal_json(bucket_of(problem)) ==
        R"({"op":"linear_recurrence","dtype":"bf16","reverse":true,"length":4096})");
}

TEST_CASE("problems: bad JSON is explained") {
  const auto check = [](std::string_view fields, std::initializer_list<std::string_view> words) {
    check_error(ErrorCode::invalid_argument, words, [&] { parse(fields); });
  };
  check(R"("dtype":"int8")", {R"("dtype" is "int8")", "f32, f64"});
  check(R"("length":-1)", {"\"length\" is -1", "whole number"});
  check(R"("reverse":1)", {"\"reverse\" is 1", "true or false"});
  check(R"("lenght":1)", {"no field \"lenght\"", "length"});
  check(R"("op":"sort")", {"\"sort\"", "linear_recurrence"});
  check("oops", {"JSON object"});
}

TEST_CASE("configs: text round trip") {
  const Config config{"walk", {{"span", 4}, {"chunks", 2}}};
  CHECK(to_string(config) == "walk chunks=2 span=4");
  CHECK(config_from_string(to_string(config)) == config);
  check_error(ErrorCode::invalid_argument, {"span=four"},
              [] { config_from_string("walk span=four"); });
  check_error(ErrorCode::invalid_argument, {"has no width"}, [&] { (void)config["width"]; });
}

TEST_CASE("keys: a change to the source, a header or a flag is a miss") {
  const KernelInstance kernel{"k", "#include \"scan/cuda/scan.hpp\""};
  const CompileJob job = compile_job(kernel, named_target("sm_80"));
  CHECK(key_of(job) != key_of(compile_job(kernel, named_target("sm_89"))));
  CHECK(key_of(job) != key_of({job.source + " ", job.headers, job.flags}));
  CHECK(std::ranges::count(job.headers, "kit/basics.hpp", &TemplateFile::path) == 1);
  for (std::size_t i = 0; i < job.headers.size(); ++i) {
    CompileJob changed = job;
    changed.headers[i].text.remove_suffix(1);
    CHECK(key_of(changed) != key_of(job));
  }
}

// If this fails, users' stored records would no longer be found.
TEST_CASE("keys: a record's key never changes") {
  CHECK(record_key(parse(R"("sequences":500,"length":4001)"), "A") ==
        "7cd824ae543a4d8dd19e718c2156d216");
}

TEST_CASE("policies: every bucket has candidates, each with a plan") {
  for (const char* architecture : {"sm_75", "sm_90a", "x86-64-v2", "x86-64-v4"}) {
    const Target target = named_target(architecture);
    for (const char* fields :
         {R"("dtype":"bf16")", R"("dtype":"c64","unaligned":true)",
          R"("layout":"channels_last","channels":2,"backward":true,"grad_c":true)",
          R"("dtype":"f64","layout":"channels_last","channels":4096)"}) {
      for (int rows = 0; rows <= 40; rows += 2) {
        for (int steps = 0; rows + steps <= 52; steps += 3) {
          const Problem bucket =
              parse(concat(fields, ",\"sequences\":", 1L << rows, ",\"length\":", 1L << steps));
          const std::vector<Config> configs = bucket.operation->candidates(bucket, target);
          REQUIRE_FALSE(configs.empty());
          const auto plan = bucket.operation->plan(bucket, configs.back(), target);
          REQUIRE(plan->kernels().back().threads % 32 == 0);
          REQUIRE(plan->kernels().back().threads <= 1024);
        }
      }
    }
  }
}
