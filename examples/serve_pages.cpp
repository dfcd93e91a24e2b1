// One attention layer of a server with continuous batching. Requests come and go, and each step
// mixes chunks of prompts with decodes. The tensors of a step keep their shapes and addresses, so
// on a GPU every step is a replay of one CUDA graph.
//
//   structjit_serve_pages [cpu|cuda]
//
// To run it where there is no compiler:
//
//   STRUCTJIT_RECORD=workload.json structjit_serve_pages
//   structjit preseed workload.json --target sm_90 --output bundle
//   STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=bundle structjit_serve_pages

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr int kHeads = 8;
constexpr int kKeyHeads = 2;
constexpr int kWidth = 64;
constexpr int kQueryRow = kHeads * kWidth;
constexpr int kKeyRow = kKeyHeads * kWidth;

constexpr int kPageSize = 16;
constexpr int kPoolPages = 96;
constexpr int kTablePages = 24;  ///< Of the longest request.
constexpr int kMostRequests = 8;
constexpr int kTokenBudget = 96;  ///< Of one step.

using Halves = std::vector<sj::f16>;
using Numbers = std::vector<std::int32_t>;

/// Noise stands in for the queries, keys and values that a model would compute.
struct Request {
  int prompt;
  int length;  ///< With the tokens that it will generate.
  Halves q;
  Halves k;
  Halves v;
  Numbers pages{};
  int cached = 0;
  int scheduled = 0;  ///< Its tokens in this step.
};

Request draw_request(std::mt19937& random) {
  const int prompt = std::uniform_int_distribution(1, 300)(random);
  const int length = prompt + std::uniform_int_distribution(1, 40)(random);
  const auto noise = [&](int row) {
    Halves values(static_cast<std::size_t>(length * row));
    for (sj::f16& value : values) value = sj::f16(std::normal_distribution<float>()(random));
    return values;
  };
  return {prompt, length, noise(kQueryRow), noise(kKeyRow), noise(kKeyRow)};
}

/// What the host writes before a step. Tokens past the last offset are padding.
struct Batch {
  Halves q = Halves(std::size_t{kTokenBudget} * kQueryRow);
  Halves k = Halves(std::size_t{kTokenBudget} * kKeyRow);
  Halves v = k;
  Numbers slots = Numbers(kTokenBudget, -1);
  Numbers page_table = Numbers(std::size_t{kMostRequests} * kTablePages);
  Numbers key_lengths{};
  Numbers query_offsets{0};

  void add(const Request& request) {
    const std::ptrdiff_t first = query_offsets.back();
    const auto copy = [&](const Halves& from, Halves& to, std::ptrdiff_t row) {
      std::copy_n(from.begin() + request.cached * row, request.scheduled * row,
                  to.begin() + first * row);
    };
    copy(request.q, q, kQueryRow);
    copy(request.k, k, kKeyRow);
    copy(request.v, v, kKeyRow);
    const int end = request.cached + request.scheduled;
    auto slot = slots.begin() + first;
    for (int token = request.cached; token < end; ++token) {
      const std::int32_t page = request.pages[static_cast<std::size_t>(token / kPageSize)];
      *slot++ = page * kPageSize + token % kPageSize;
    }
    std::ranges::copy(request.pages, page_table.begin() + std::ssize(key_lengths) * kTablePages);
    key_lengths.push_back(end);
    query_offsets.push_back(query_offsets.back() + request.scheduled);
  }
};

/// The layer's memory on the device.
struct Layer {
  sj::Stream stream;
  sj::Buffer<sj::f16> k_pages{stream.device(), {kPoolPages, kPageSize, kKeyHeads, kWidth}};
  sj::Buffer<sj::f16> v_pages{stream.device(), k_pages.shape()};
  sj::Buffer<sj::f16> q{stream.device(), {kTokenBudget, kHeads, kWidth}};
  sj::Buffer<sj::f16> k{stream.device(), {kTokenBudget, kKeyHeads, kWidth}};
  sj::Buffer<sj::f16> v{stream.device(), k.shape()};
  sj::Buffer<sj::f16> out{stream.device(), q.shape()};
  sj::Buffer<std::int32_t> slots{stream.device(), {kTokenBudget}};
  sj::Buffer<std::int32_t> page_table{stream.device(), {kMostRequests, kTablePages}};
  sj::Buffer<std::int32_t> key_lengths{stream.device(), {kMostRequests}};
  sj::Buffer<std::int32_t> query_offsets{stream.device(), {kMostRequests + 1}};

  void upload(Batch batch) {
    // The rows of the table that no request takes are sequences with no tokens.
    batch.key_lengths.resize(kMostRequests);
    batch.query_offsets.resize(kMostRequests + 1, batch.query_offsets.back());
    q.upload(stream, batch.q);
    k.upload(stream, batch.k);
    v.upload(stream, batch.v);
    slots.upload(stream, batch.slots);
    page_table.upload(stream, batch.page_table);
    key_lengths.upload(stream, batch.key_lengths);
    query_offsets.upload(stream, batch.query_offsets);
  }

  void step() {
    sj::append_to_pages(stream, k_pages.view(), v_pages.view(), k.view(), v.view(), slots.view());
    const sj::PagedCache cache{k_pages.view().untyped(), v_pages.view().untyped(),
                               page_table.view(), key_lengths.view()};
    sj::paged_attention(stream, q.view(), cache, out.view(),
                        {.query_offsets = query_offsets.view()});
  }
};

/// The CUDA graph of what `work` queues. It finds the driver at run time, so that this program
/// also builds and runs without CUDA.
class Graph {
 public:
  Graph(const sj::Stream& stream, const std::function<void()>& work)
      : stream_(stream.native_handle()) {
    constexpr int kGlobalMode = 0;
    void* context = nullptr;
    void* graph = nullptr;
    driver("cuStreamGetCtx", stream_, &context);
    driver("cuCtxSetCurrent", context);
    driver("cuStreamBeginCapture_v2", stream_, kGlobalMode);
    work();
    driver("cuStreamEndCapture", stream_, &graph);
    driver("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
    driver("cuGraphDestroy", graph);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { status_of("cuGraphExecDestroy", executable_); }

  void replay() const { driver("cuGraphLaunch", executable_, stream_); }

 private:
  template <class... Arguments>
  static int status_of(const char* name, Arguments... arguments) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    void* function = dlsym(library, name);
    return function == nullptr ? -1
                               : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  static void driver(const char* name, auto... arguments) {
    if (const int status = status_of(name, arguments...); status != 0)
      throw std::runtime_error(std::string(name) + " failed with " + std::to_string(status));
  }

  void* stream_;
  void* executable_ = nullptr;
};

/// How far one head of a token's output is from a plain softmax over the tokens up to it.
double error_of(const Request& request, std::ptrdiff_t token, const sj::f16* out) {
  const std::ptrdiff_t head = token % kHeads;
  const auto real = [](sj::f16 value) -> double { return static_cast<float>(value); };
  const sj::f16* q = request.q.data() + token * kQueryRow + head * kWidth;
  std::vector<double> sums(kWidth);
  double total = 0;
  for (std::ptrdiff_t key = 0; key <= token; ++key) {
    const std::ptrdiff_t row = key * kKeyRow + head / (kHeads / kKeyHeads) * kWidth;
    double dot = 0;
    for (int i = 0; i < kWidth; ++i) dot += real(q[i]) * real(*(request.k.begin() + row + i));
    const double weight = std::exp(dot / std::sqrt(kWidth));
    total += weight;
    for (auto value = request.v.begin() + row; double& sum : sums) sum += weight * real(*value++);
  }
  double squares = 0;
  out += head * kWidth;
  for (const double sum : sums) squares += std::pow(real(*out++) - sum / total, 2);
  return std::sqrt(squares / kWidth);
}

class Scheduler {
 public:
  explicit Scheduler(std::deque<Request> requests) : waiting_(std::move(requests)) {
    std::iota(free_pages_.begin(), free_pages_.end(), 0);
  }

  /// The requests of the next step, each with its share of the tokens. None when all are served.
  std::vector<Request>& next() {
    for (const Request& request : running_) {
      if (request.cached == request.length)
        free_pages_.insert(free_pages_.end(), request.pages.begin(), request.pages.end());
    }
    std::erase_if(running_, [](const Request& own) { return own.cached == own.length; });
    while (!waiting_.empty() && running_.size() < kMostRequests) {
      const int pages = (waiting_.front().length + kPageSize - 1) / kPageSize;
      if (pages > std::ssize(free_pages_)) break;
      Request& request = running_.emplace_back(std::move(waiting_.front()));
      waiting_.pop_front();
      request.pages.assign(free_pages_.end() - pages, free_pages_.end());
      free_pages_.resize(free_pages_.size() - request.pages.size());
    }
    // The oldest go first, so a new prompt never holds up a decode.
    int budget = kTokenBudget;
    for (Request& request : running_) {
      request.scheduled = std::min(std::max(request.prompt - request.cached, 1), budget);
      budget -= request.scheduled;
    }
    return running_;
  }

 private:
  std::deque<Request> waiting_;
  std::vector<Request> running_;
  Numbers free_pages_ = Numbers(kPoolPages);
};

bool serve(const sj::Stream& stream) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): every run is meant to be the same.
  std::deque<Request> requests;
  while (requests.size() < 24) requests.push_back(draw_request(random));
  Scheduler scheduler(std::move(requests));

  // A first step with no requests loads the kernels, and tunes them if there is no bundle.
  Layer layer{stream};
  layer.upload({});
  layer.step();
  std::optional<Graph> graph;
  if (stream.device().kind == sj::DeviceKind::cuda) graph.emplace(stream, [&] { layer.step(); });

  int tokens = 0;
  int wrong = 0;
  for (int step = 0;; ++step) {
    std::vector<Request>& running = scheduler.next();
    if (running.empty()) {
      std::printf("%d tokens, %d wrong, in %d %s; %lu kernels compiled\n", tokens, wrong, step,
                  graph ? "replays of one graph" : "steps", sj::stats().compiles);
      return wrong == 0;
    }
    Batch batch;
    for (const Request& request : running) batch.add(request);
    layer.upload(std::move(batch));
    if (graph) {
      graph->replay();
    } else {
      layer.step();
    }

    const Halves out = layer.out.download(stream);
    const sj::f16* row = out.data();
    std::string shares;
    for (Request& request : running) {
      for (int i = 0; i < request.scheduled; ++i, ++tokens, row += kQueryRow)
        wrong += error_of(request, request.cached++, row) < 2e-3 ? 0 : 1;
      shares += " " + std::to_string(request.scheduled) + "/" + std::to_string(request.cached);
    }
    if (step % 10 == 0) std::printf("step %3d  queries/keys:%s\n", step, shares.c_str());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view name = argc > 1 ? argv[1] : "";
  if (argc > 2 || (argc == 2 && name != "cpu" && name != "cuda"))
    throw std::runtime_error("give cpu, cuda or nothing");
  const sj::Device named = name == "cpu" ? sj::Device::cpu() : sj::Device::cuda();
  return serve(sj::Stream::create(name.empty() ? sj::best_device() : named)) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
