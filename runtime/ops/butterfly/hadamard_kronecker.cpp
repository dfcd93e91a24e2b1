#include "runtime/ops/butterfly/hadamard_kronecker.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

// The Configs. On a GPU, a block of `threads` takes `tiles` tiles, whose segments have 2^`tile`
// positions, and `prefetch` is a distance in rows. With `columns`, a table is applied in shared
// memory, to that many positions by each thread. The CPU's are those of Sylvester's sizes.
namespace structjit::ops::butterfly {
namespace {

using kernels::KroneckerArguments;
using kernels::log2_of;
using std::int64_t;

constexpr std::string_view kName = "hadamard_kronecker";

/// Otherwise its signs are compiled in, and each row takes about three registers.
bool has_table(const KroneckerProblem& bucket) {
  constexpr int kMostColumnBytes = 240;
  return bucket.factor == Factor::given || bucket.order == 1 ||
         bucket.order * real_size_of(bucket.dtype) > kMostColumnBytes;
}

KernelSource factor_source(int64_t order, bool table, bool transposed) {
  return KernelSource()
      .number("kOrder", order)
      .flag("kHasTable", table)
      .flag("kTransposed", transposed && !table);
}

KernelSource factor_source(const KroneckerProblem& bucket) {
  return factor_source(bucket.order, has_table(bucket), bucket.factor == Factor::transposed);
}

class KroneckerPlan : public Plan {
 protected:
  /// With `writes_table`, each call starts with a kernel that does.
  KroneckerPlan(const KroneckerProblem& bucket, bool writes_table, int table_threads)
      : bucket_(bucket), writes_table_(writes_table) {
    if (!writes_table) return;
    add(KernelSource()
            .type("Data", bucket.dtype)
            .number("kOrder", bucket.order)
            .flag("kIsGiven", bucket.factor == Factor::given)
            .instantiate("butterfly/kronecker/factor.hpp", "FactorTable", "hadamard_factor",
                         table_threads));
  }

  [[nodiscard]] const KroneckerProblem& bucket() const { return bucket_; }
  [[nodiscard]] int64_t row_size() const { return bucket_.order * bucket_.size; }

  /// The call, with its table written if it needs one.
  KroneckerArguments prepared(const void* operands, Launcher& launcher) const {
    KroneckerArguments arguments = *static_cast<const KroneckerArguments*>(operands);
    if (!writes_table_) return arguments;
    const int64_t pitch = kernels::table_pitch(static_cast<int>(bucket_.order));
    arguments.table = launcher.scratch(bucket_.order * pitch * real_size_of(bucket_.dtype));
    launcher.launch(0, {bucket_.order, bucket_.order}, &arguments);
    return arguments;
  }

 private:
  KroneckerProblem bucket_;
  bool writes_table_;
};

int width_of(const KroneckerProblem& bucket) {
  return bucket.unaligned ? 1 : pack_of(bucket.dtype, bucket.size);
}

int shared_bytes(const KroneckerProblem& bucket, int64_t positions) {
  return kernels::spaced_position(static_cast<int>(round_up(positions, 32))) * width_of(bucket) *
         real_size_of(bucket.dtype);
}

/// The first pass takes the factor, and the stages within a tile. If a row has several tiles, later
/// passes take the other stages as factors of their own.
class CudaPlan final : public KroneckerPlan {
 public:
  CudaPlan(const KroneckerProblem& bucket, const Config& config)
      : KroneckerPlan(bucket, has_table(bucket), kernels::kTableThreads) {
    constexpr int64_t kLaterOrder = 16;
    constexpr int kLaterThreads = 128;
    int64_t done = int64_t{width_of(bucket)} << config["tile"];
    add_pass(factor_source(bucket), bucket.order, bucket.size, config, done == bucket.size);
    while (done < bucket.size) {
      const int64_t order = std::min(bucket.size / done, kLaterOrder);
      const int tile = std::min(log2_of(done / width_of(bucket)), log2_of(kLaterThreads));
      const Config later{config.kernel,
                         {{"tile", tile},
                          {"tiles", kLaterThreads >> tile},
                          {"threads", kLaterThreads},
                          {"prefetch", 0},
                          {"occupancy", 0}}};
      add_pass(factor_source(order, false, false), order, done, later, done * order == bucket.size);
      done *= order;
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const KroneckerArguments given = prepared(operands, launcher);
    kernels::Rows between = given.output;
    if (passes_.size() > 1 && is_16_bit(bucket().dtype)) {
      between = dense_rows(launcher.scratch(given.rows * row_size() * size_of(DType::f32)), 1,
                           row_size());
    }
    for (const Pass& pass : passes_) {
      KroneckerArguments arguments = given;
      if (&pass != &passes_.front()) arguments.input = between;
      if (&pass != &passes_.back()) {
        arguments.output = between;
        arguments.scale = 1;
      }
      launcher.launch(pass.kernel, {ceil_div(given.rows * row_size(), pass.block_elements)},
                      &arguments);
    }
  }

 private:
  struct Pass {
    std::size_t kernel;
    int64_t block_elements;
  };

  void add_pass(KernelSource source, int64_t order, int64_t pitch, const Config& config,
                bool is_last) {
    const DType wide = accumulator_of(bucket().dtype);
    const int64_t positions = config["tiles"] * order << config["tile"];
    KernelInstance kernel =
        source.type("Input", passes_.empty() ? bucket().dtype : wide)
            .type("Output", is_last ? bucket().dtype : wide)
            .flag("kPacked", !bucket().unaligned)
            .flag("kHasStages", passes_.empty())
            .number("kWidth", width_of(bucket()))
            .number("kRowSize", row_size())
            .number("kPitch", pitch)
            .number("kTileBits", config["tile"])
            .number("kTiles", config["tiles"])
            .number("kThreads", config["threads"])
            .number("kColumns", config.parameters.contains("columns") ? config["columns"] : 0)
            .number("kPrefetch", config["prefetch"])
            .number("kOccupancy", config["occupancy"])
            .instantiate("butterfly/kronecker/cuda.hpp", "KroneckerHadamard", kName,
                         config["threads"]);
    kernel.dynamic_shared_bytes = shared_bytes(bucket(), positions);
    passes_.push_back({add(std::move(kernel)), positions * width_of(bucket())});
  }

  std::vector<Pass> passes_;
};

/// As FactorTable writes it.
std::vector<double> built_in_table(const KroneckerProblem& bucket) {
  const auto order = static_cast<int>(bucket.order);
  const kernels::HadamardMatrix matrix(order);
  const int pitch = kernels::table_pitch(order);
  std::vector<double> table(static_cast<std::size_t>(order * pitch));  // Room for either precision.
  for (int i = 0; i < order; ++i) {
    for (int j = 0; j < order; ++j) {
      const int place = bucket.factor == Factor::transposed ? i * pitch + j : j * pitch + i;
      write_element(accumulator_of(bucket.dtype), table.data(), place,
                    matrix.is_negative(i, j) ? -1 : 1);
    }
  }
  return table;
}

class CpuPlan final : public KroneckerPlan {
 public:
  CpuPlan(const KroneckerProblem& bucket, const Config& config, const Target& target)
      : KroneckerPlan(bucket, bucket.factor == Factor::given, 0) {
    const int lanes = target.vector_bytes / real_size_of(bucket.dtype);
    kernel_ = add(factor_source(bucket)
                      .type("Data", bucket.dtype)
                      .flag("kUnitStride", !bucket.unaligned)
                      .number("kWidth", config["width"])
                      .number("kRows", std::max<int64_t>(lanes / bucket.size, 1))
                      .number("kSizeBits", log2_of(bucket.size / config["width"]))
                      .number("kRadixBits", config["radix"])
                      .number("kSums", vector_registers_of(target) / 2)
                      .instantiate("butterfly/kronecker/cpu.hpp", "KroneckerHadamard", kName));
    if (has_table(bucket) && bucket.factor != Factor::given) table_ = built_in_table(bucket);
  }

  void issue(const void* operands, Launcher& launcher) const override {
    KroneckerArguments arguments = prepared(operands, launcher);
    if (!table_.empty()) arguments.table = const_cast<double*>(table_.data());
    share_rows(launcher, arguments, row_size(), bucket().dtype);
    launcher.launch(kernel_, {arguments.parts}, &arguments);
  }

 private:
  std::size_t kernel_ = 0;
  std::vector<double> table_;  ///< Writing it would take as long as a product with many rows.
};

double bytes_moved(const KroneckerProblem& problem) {
  return 2 * static_cast<double>(problem.rows) * static_cast<double>(problem.order * problem.size) *
         size_of(problem.dtype);
}

void check(const KroneckerProblem& bucket) {
  if (bucket.order * bucket.size > kLargestSize)
    fail(ErrorCode::invalid_argument, "order times size must be at most ", kLargestSize);
  if (bucket.factor != Factor::given &&
      !kernels::HadamardMatrix(static_cast<int>(bucket.order)).exists())
    fail(ErrorCode::invalid_argument, "there is no built-in factor of order ", bucket.order);
}

/// The reference is the definition, for a few elements.
std::shared_ptr<const void> set_up_trial(const KroneckerProblem& problem, Trial& trial) {
  const int64_t order = problem.order;
  const int64_t size = problem.size;
  const int64_t n = order * size;
  const int64_t rows = std::clamp<int64_t>(problem.rows, 1, max_trial_elements(trial.device()) / n);
  const double scale = 1 / std::sqrt(n);
  const bool transposed = problem.factor == Factor::transposed;
  const Trial::Input x = trial.input(problem.dtype, rows * n, draw_data);
  const Trial::Input given = trial.input(problem.dtype, order * order, draw_data);
  const kernels::HadamardMatrix matrix(static_cast<int>(order));
  const auto entry = [&](int i, int j) {
    if (problem.factor == Factor::given) return given[i * order + j].real();
    return (transposed ? matrix.is_negative(j, i) : matrix.is_negative(i, j)) ? -1.0 : 1.0;
  };
  Trial::Output& y = trial.output("y", problem.dtype, rows * n);
  for (const int64_t row : spread(2, rows)) {
    for (const int64_t k : spread(std::clamp<int64_t>((1 << 22) / n, 4, 64), n)) {
      Exact sum = 0;
      for (int j = 0; j < order; ++j) {
        const double weight = entry(static_cast<int>(k / size), j);
        for (int64_t t = 0; t < size; ++t) {
          const bool is_odd = std::popcount(static_cast<std::uint64_t>(k & t)) % 2 != 0;
          sum += x[row * n + j * size + t] * (is_odd ? -weight : weight);
        }
      }
      y.expected.emplace_back(row * n + k, sum * scale);
    }
  }
  return std::make_shared<KroneckerArguments>(
      KroneckerArguments{{rows, dense_rows(const_cast<void*>(x.data), 1, n),
                          dense_rows(y.data, 1, n), scale, nullptr, 0},
                         {given.data, order, 1, false, transposed, false},
                         nullptr});
}

constexpr int kRegisters = 65536;

int blocks_by_memory(const KroneckerProblem& bucket, const Target& target, int64_t positions) {
  return (target.shared_memory_limit + 1024) / (shared_bytes(bucket, positions) + 1024);
}

/// A thread has up to 16 bytes of columns, or fewer if that gives an idle device more blocks.
Config columns_config(const KroneckerProblem& bucket, const Target& target, int tile, int chunks) {
  constexpr int kMostThreads = 256;
  constexpr int kThreadRegisters = 168;
  const int abreast = 1 << log2_of(kMostThreads / chunks);
  const auto threads = static_cast<int>(round_up(int64_t{abreast} * chunks, 32));
  const int64_t all_columns = bucket.rows * (bucket.size / width_of(bucket));
  int columns = 16 / (width_of(bucket) * real_size_of(bucket.dtype));
  while (columns > 1 && abreast * columns > 1 << tile &&
         2 * all_columns / abreast / columns < target.multiprocessors)
    columns /= 2;
  int tiles = std::max(abreast * columns >> tile, 1);
  const auto blocks = [&] {
    return blocks_by_memory(bucket, target, tiles * bucket.order << tile);
  };
  while (tiles > 1 && blocks() < 2) tiles /= 2;
  return {"tiles",
          {{"tile", tile},
           {"tiles", tiles},
           {"threads", threads},
           {"columns", columns},
           {"prefetch", 0},
           {"occupancy", std::min(blocks(), kRegisters / kThreadRegisters / threads)}}};
}

}  // namespace

std::vector<Config> cuda_candidates(const KroneckerProblem& bucket, const Target& target) {
  constexpr int kMostTileBits = 14;
  const auto order = static_cast<int>(bucket.order);
  const int bits = log2_of(bucket.size / width_of(bucket));
  const auto blocks_that_fit = [&](int64_t positions) {
    return blocks_by_memory(bucket, target, positions);
  };
  // Where a row does not fit, smaller tiles cost nothing more and let blocks overlap.
  int tile = std::min(bits, kMostTileBits);
  while (blocks_that_fit(bucket.order << tile) < (tile == bits ? 1 : 3)) --tile;

  const int words = real_size_of(bucket.dtype) / 4;
  const int registers = std::max(64 * words, has_table(bucket) ? 0 : 3 * order * words - 4);
  const int chunks =
      has_table(bucket) ? kernels::table_pitch(order) / kernels::table_chunk(order) : 1;
  const int tasks = chunks << tile;
  std::vector<Config> configs;
  const auto offer = [&](int threads, bool prefetches) {
    int tiles = std::max(threads / tasks, 1);
    while (tiles > 1 && blocks_that_fit(tiles * bucket.order << tile) < 2) tiles /= 2;
    const int occupancy =
        std::min(blocks_that_fit(tiles * bucket.order << tile), kRegisters / registers / threads);
    if (occupancy == 0 || (prefetches && (tiles > 1 || tile < bits || bucket.unaligned))) return;
    configs.push_back({"tiles",
                       {{"tile", tile},
                        {"tiles", tiles},
                        {"threads", threads},
                        {"prefetch", prefetches ? occupancy * target.multiprocessors : 0},
                        {"occupancy", occupancy}}});
  };
  // A large table's product is bound by its loads, unless several columns share them.
  if (chunks > 2) configs.push_back(columns_config(bucket, target, tile, chunks));
  const int threads = tasks >= 256 ? 256 : 128;
  // Few blocks of long rows cannot hide each other's loads.
  const bool are_few = blocks_that_fit(bucket.order << tile) <= 4;
  offer(threads, are_few);
  offer(threads, !are_few);
  offer(blocks_that_fit(bucket.order << tile) <= 2 ? 2 * threads : threads / 2, false);
  return configs;
}

std::vector<Config> cpu_candidates(const KroneckerProblem& bucket, const Target& target) {
  return cpu_candidates(HadamardProblem{bucket.dtype, bucket.unaligned, bucket.size, bucket.rows},
                        target);
}

std::unique_ptr<const Plan> cuda_plan(const KroneckerProblem& bucket, const Config& config,
                                      const Target& /*target*/) {
  return std::make_unique<CudaPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const KroneckerProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<CpuPlan>(bucket, config, target);
}

constexpr OperationOf<KroneckerProblem, kKroneckerFields> kHadamardKronecker{{
    .name = kName,
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

}  // namespace structjit::ops::butterfly
