// Attention through recording, tuning and preseeding.

#include "runtime/engine/workload.hpp"

#include <set>

#include "runtime/engine/bench.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/attention/call.hpp"
#include "tests/attention/paged_scenario.hpp"
#include "tests/attention/scenario.hpp"
#include "tests/support/deployment.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

Problem parse(std::string_view fields, std::string_view op = "attention") {
  return problem_from_json(concat(R"({"op":")", op, R"(",)", fields, "}"), operations());
}

/// The first choice agrees with the trial's reference.
void check_trial(const Stream& stream, const Problem& problem) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  INFO(to_json(problem));
  const Problem bucket = bucket_of(problem);
  const Config first = problem.operation->candidates(bucket, state.backend->target()).front();
  Bench bench(stream, problem, CacheState::warm);
  CHECK(bench.check(build(state, state.session(), bucket, first).value()) == "");
}

void check_trial(const Stream& stream, std::string_view fields) {
  for (const char* backward : {"false", "true"})
    check_trial(stream, parse(concat(fields, R"(,"backward":)", backward)));
}

void check_paged_trial(const Stream& stream, std::string_view fields) {
  check_trial(stream, parse(fields, "paged_attention"));
}

int most_shared_bytes(const Problem& bucket, const Target& target) {
  int most = 0;
  for (const Config& config : bucket.operation->candidates(bucket, target)) {
    const auto plan = bucket.operation->plan(bucket, config, target);
    for (const KernelInstance& kernel : plan->kernels())
      most = std::max(most, kernel.dynamic_shared_bytes);
  }
  return most;
}

}  // namespace

DEVICE_TEST("attention: trials agree for every band and kind of length") {
  for (
      const char* fields :
      {R"("queries":1,"keys":1)", R"("band":"causal","queries":300,"keys":200)",
       R"("band":"window","visible":50,"lengths":"packed","batch":3,"group":2,"queries":150,"keys":260)",
       R"("lengths":"key_lengths","batch":2,"key_heads":3,"queries":130,"keys":400)",
       R"("queries":0,"keys":0,"batch":0)"}) {
    check_trial(stream, concat(R"("dtype":"f16","head_dim":64,)", fields));
  }
}

DEVICE_TEST("attention: a trial agrees with every option") {
  check_trial(
      stream,
      R"("dtype":"f16","head_dim":64,"band":"causal","mask":"blocks32","softcap":true,"alibi":true,
                         "batch":2,"key_heads":2,"group":2,"queries":150,"keys":230,"visible":100)");
}

DEVICE_TEST("attention: a trial agrees with a bias, dropout, sinks, padding and a value width") {
  const char* fields =
      R"("dtype":"f16","head_dim":64,"value_dim":32,"bias":"data","bias_gradient":true,
      "dropout":true,"sinks":true,"padding":true,"batch":2,"key_heads":2,"group":2,)";
  check_trial(stream, concat(fields, R"("queries":150,"keys":230)"));
  check_trial(
      stream,
      concat(fields, R"("band":"causal","lengths":"key_lengths","queries":200,"keys":136)"));
}

DEVICE_TEST("attention: trials agree with a boolean bias, a float one, and batch invariance") {
  const char* fields = R"("dtype":"f16","head_dim":64,"batch":2,"group":2,"queries":150,)";
  check_trial(stream, parse(concat(fields, R"("keys":230,"bias":"bool")")));
  check_trial(
      stream,
      parse(concat(fields, R"("keys":230,"bias":"f32","bias_gradient":true,"backward":true)")));
  check_trial(stream,
              parse(concat(fields, R"("keys":2300,"band":"causal","batch_invariant":true)")));
}

DEVICE_TEST("paged attention: trials agree for decodes and mixed batches") {
  for (const char* fields :
       {R"("page_run":16,"lengths":"key_lengths","batch":17,"queries":256,"keys":2100)",
        R"("page_run":1,"lengths":"key_lengths","band":"window","visible":70,"batch":2,"keys":301)",
        R"("page_run":16,"lengths":"packed","band":"causal","batch":5,"queries":300,"keys":700)",
        R"("page_run":16,"lengths":"packed","band":"causal","batch":5,"queries":300,"keys":20)",
        R"("page_run":16,"lengths":"packed","batch":9,"queries":4,"keys":100)",
        R"("page_run":16,"lengths":"packed","batch":0,"queries":0,"keys":0)"}) {
    check_paged_trial(stream,
                      concat(R"("dtype":"f16","head_dim":64,"key_heads":2,"group":4,)", fields));
  }
}

DEVICE_TEST("paged attention: trials agree with FP8, latent keys and the score's options") {
  const char* fields =
      R"("dtype":"bf16","lengths":"key_lengths","band":"causal","batch":3,"keys":500,)";
  check_paged_trial(
      stream,
      concat(
          fields,
          R"("head_dim":128,"page_run":16,"group":4,"fp8":true,"sinks":true,"softcap":true,"alibi":true)"));
  check_paged_trial(
      stream,
      concat(fields, R"("head_dim":576,"value_dim":512,"page_run":64,"group":16,"latent":true)"));
}

DEVICE_TEST("paged attention: recorded, tuned, preseeded, and run with no compiler") {
  const auto serve = [](std::int64_t group, const PagedScenario::Sequences& sequences) {
    return [=](const Stream& on) {
      PagedCall call(on, {.key_heads = 2, .group = group, .sequences = sequences});
      call.run(on);
      call.check();
    };
  };
  const Stats before = stats();
  check_deployment(stream, 1, serve(4, {{70, 200}, {1, 300}, {2, 9}}),
                   serve(1, {{1, 1500}, {0, 0}, {1, 1}, {20, 20}, {3, 40}}));
  CHECK(stats().fallbacks > before.fallbacks);
}

DEVICE_TEST("attention: recorded, tuned, preseeded, and run with no compiler") {
  const TemporaryFolder folder;
  const auto path = [&](const char* name) { return (folder.path() / name).string(); };
  const auto train = [&](const Settings& settings, std::int64_t length) {
    RowsCall<f16> call(stream.with_settings(settings), {1, 2, length, 64}, length,
                       [&](std::int64_t row) { return row % length; });
    const BlockMask mask = BlockMask::causal_local(stream, length, length);
    call.forward(call.stream, {.mask = &mask});
    call.backward(call.stream, {.mask = &mask});
    CHECK(call.wrong_in(call.out, [&](std::int64_t row) { return row % length / 2.0; }, 2e-3) == 0);
    CHECK(call.wrong_in(call.grad_q, [](std::int64_t) { return 0; }) == 0);
  };
  Settings recording = settings();
  recording.record_file = path("workload.json");
  train(recording, 300);
  REQUIRE(read_workload(path("workload.json"), operations()).size() == 2);

  for (const TuneResult& result : tune_workload(stream.device(), path("workload.json"),
                                                {.output = path("records.json"), .again = true})) {
    CHECK(result.state == TuneResult::State::tuned);
    CHECK_MESSAGE(result.faults.empty(), join(result.faults, "\n"));
  }
  const Target target = named_targets_for(backend_of(stream.device()).target()).at(0);
  CHECK(preseed(path("workload.json"), path("bundle"),
                {{target.architecture}, {path("records.json")}})
            .records_used == 2);

  Settings deployed = folder.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {path("bundle")};
  const Stats before = stats();
  train(deployed, 300);
  CHECK(stats().record_hits == before.record_hits + 2);
  train(deployed, 7);
  CHECK(stats().fallbacks > before.fallbacks);
  CHECK(stats().compiles == before.compiles);
}

TEST_CASE("attention: the kernels for narrower vectors agree with the host's") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const auto results = [&](const Settings& settings) {
    const auto wavy = [](std::int64_t row) { return std::sin(static_cast<float>(row)) / 2; };
    std::vector<float> wave(170);
    for (std::int64_t key = 0; float& value : wave) value = wavy(key++);
    const Buffer<float> bias(*stream, {170}, wave);
    const Buffer<float> sinks(*stream, {2}, std::vector{1.F, 4.F});
    const Buffer<std::int64_t> seed(*stream, {1}, std::vector<std::int64_t>{8});
    PagedCall paged(
        *stream,
        {.d = 48, .value_d = 32, .group = 2, .sequences = {{1, 2100}, {40, 70}}, .fp8 = true});
    paged.run(stream->with_settings(settings));
    paged.check();
    Values all;
    for (const std::int64_t queries : {150, 2}) {
      RowsCall<float> call(stream->with_settings(settings), {1, 2, queries, 24}, 170, wavy);
      call.q = call.filled(call.q.shape(), wavy);
      call.k = call.filled(call.k.shape(), wavy);
      const AttentionOptions options{.causal = true,
                                     .bias = bias.view().untyped(),
                                     .dropout = {{0.2, seed.view()}},
                                     .sinks = sinks.view()};
      call.forward(call.stream, options);
      call.backward(call.stream, options);
      for (const Buffer<float>* result : {&call.out, &call.grad_q, &call.grad_k, &call.grad_v}) {
        for (const float value : result->download(*stream)) all.emplace_back(value);
      }
    }
    return all;
  };
  const TemporaryFolder folder;
  Settings recording = settings();
  recording.record_file = folder.path() / "workload.json";
  const Values expected = results(recording);
  for (const Target& target : named_targets_for(backend_of(Device::cpu()).target())) {
    INFO(target.architecture);
    Settings deployed = folder.fresh_settings();
    deployed.jit = false;
    deployed.bundles = {folder.path() / target.architecture};
    preseed(recording.record_file, deployed.bundles[0], {{target.architecture}});
    CHECK(error_of(results(deployed), expected) <= tolerance_of(DType::f32));
  }
}

TEST_CASE("attention: a stream of new lengths needs few kernels") {
  for (const char* architecture : {"sm_75", "sm_90a", "x86-64-v4"}) {
    const Target target = named_target(architecture);
    std::mt19937_64 random(1);
    std::set<std::string> sources;
    for (int round = 0; round < 1000; ++round) {
      const auto length = [&] { return 1 + random() % (2 << random() % 17); };
      const Problem bucket = bucket_of(parse(concat(
          R"("dtype":"bf16","head_dim":128,"band":"causal","key_heads":8,"group":4,"queries":)",
          length(), R"(,"keys":)", length())));
      const auto plan = bucket.operation->plan(
          bucket, bucket.operation->candidates(bucket, target).at(0), target);
      for (const KernelInstance& kernel : plan->kernels()) sources.insert(kernel.source);
    }
    CHECK(sources.size() <= 12);
  }
}

TEST_CASE("attention: every candidate fits the shared memory of every GPU") {
  for (const char* architecture : {"sm_75", "sm_80", "sm_86", "sm_90a"}) {
    const Target target = named_target(architecture);
    for (int d = 8; d <= 256; d += 8) {
      for (const char* fields : {R"("queries":1)", R"("queries":32)", R"("queries":1048576)",
                                 R"("queries":4096,"mask":"blocks32")"}) {
        for (const char* kind :
             {R"("dtype":"f32")", R"("dtype":"bf16")", R"("dtype":"f32","backward":true)",
              R"("dtype":"bf16","backward":true)"}) {
          const Problem bucket = parse(concat(kind, ",", fields, R"(,"keys":4096,"head_dim":)", d));
          CHECK_MESSAGE(most_shared_bytes(bucket, target) <= target.shared_memory_limit,
                        to_json(bucket));
        }
      }
    }
  }
}

TEST_CASE("attention: a workload's head dimension is checked") {
  CHECK(to_minimal_json(bucket_of(parse(R"("head_dim":96)"))) ==
        R"({"op":"attention","head_dim":96})");
  for (const char* bad : {"0", "20", "264", "-8", "\"64\""}) {
    check_error(ErrorCode::invalid_argument, {"head_dim", "a multiple of 8 up to 256"},
                [&] { parse(concat(R"("head_dim":)", bad)); });
  }
}
