#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <random>

#include "runtime/formats/matrix_market.hpp"
#include "runtime/formats/saved_matrix.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using ops::block_sparse::decode_matrix;
using ops::block_sparse::parse_matrix_market;

namespace {

/// "1 0; 0 2.5".
std::string text_of(const ops::block_sparse::Entries& entries) {
  const auto [rows, columns] = entries.extents();
  std::vector dense(rows, std::vector<double>(columns));
  for (const auto& [row, column, value] : entries.list()) dense[row][column] = value;
  std::vector<std::string> lines;
  lines.reserve(dense.size());
  for (const std::vector<double>& row : dense) lines.push_back(join(row, " "));
  return join(lines, "; ");
}

std::string general(std::string_view rest) {
  return concat("%%MatrixMarket matrix coordinate real general\n", rest);
}

void check_refused(const std::string& text, std::initializer_list<std::string_view> words) {
  check_error(ErrorCode::invalid_argument, words, [&] { parse_matrix_market(text); });
}

}  // namespace

TEST_CASE("matrix market: the valid files of fast_matrix_market's tests") {
  const auto folder = data_or_skip("data/matrix-market-variants");
  if (!folder) return;
  constexpr const char* kNist =
      "1 0 0 6 0; 0 10.5 0 0 0; 0 0 0.015 0 0; 0 250.5 0 -280 33.32; 0 0 0 0 12";
  const std::map<std::string, std::string> known{
      {"nist_ex1", kNist},
      {"nist_ex1_more_freeformat", kNist},
      {"windows_lineendings_nist_ex1_more_freeformat", kNist},
      {"row_3by4", "1 2 3 4; 0 0 0 0; 0 0 0 0"},
      {"matrix_coordinate_pattern_symmetric", "0 0 1; 0 0 1; 1 1 1"},
      {"coordinate_symmetric_row", "0 0 10; 0 0 20; 10 20 30"},
      {"coordinate_skew_symmetric_row", "0 0 -10; 0 0 -20; 10 20 0"},
      {"coordinate_symmetric_row_general_dup", "0 0 10; 0 0 20; 10 20 60"},
      {"matrix_array_real_general", "1 11; 2 22; 3 33"},
      {"array_symmetric", "1 22 33; 22 2 44; 33 44 3"},
      {"array_skew-symmetric", "0 -22 -33; 22 0 -44; 33 44 0"},
      {"permissive_banner_one_percent_eye3", "1 0 0; 0 1 0; 0 0 1"},
      {"permissive_lines_indented", "1"},
      {"windows_newlines", "1 0 0; 0 1 0; 0 0 1"},
      {"matrix_coordinate_real_skew-symmetric", "0 0 -10; 0 0 -20; 10 20 30"}};
  for (const auto& file : known) {
    INFO(file.first);
    CHECK(text_of(parse_matrix_market(contents_of(*folder / (file.first + ".mtx")))) ==
          file.second);
  }
}

TEST_CASE("matrix market: invalid and complex files are refused with their line and cause") {
  const auto folder = data_or_skip("data/matrix-market-variants");
  if (!folder) return;
  const std::map<std::string, std::string> causes{
      {"array_hermitian", "line 1: the field is complex"},
      {"coordinate_hermitian_row", "line 1: the field is complex"},
      {"../matrices/mhd1280b", "line 1: the field is complex"},
      {"invalid_bad_banner", "line 1: the banner"},
      {"invalid_bad_field", "line 1: the field is \"____\""},
      {"invalid_bad_symmetry", "line 1: the symmetry is \"___\""},
      {"invalid_bad_value", "line 3: the value is \"not_a_double\""},
      {"invalid_dimensions_out_of_range_1", "line 3: the number of rows is -3"},
      {"invalid_indices_out_of_range_1", "line 5: the row index is 5000"},
      {"invalid_indices_out_of_range_4", "line 6: the column index is 0"},
      {"invalid_indices_out_of_range_5", "line 5: the row index is -1"},
      {"invalid_matrix_coord_too_long", "line 7: there are more entries than the 3"},
      {"invalid_truncated_header_1", "line 2: the file ends before the line of sizes"},
      {"invalid_truncated_line_1", "line 5: the value is missing"},
      {"invalid_truncated_lines", "line 4: the file is truncated: it ends after 2 of its 12"}};
  for (const auto& [name, cause] : causes) {
    const std::filesystem::path path = *folder / (name + ".mtx");
    check_error(ErrorCode::invalid_argument, {path.string(), cause}, [&] {
      detail::HostMatrix::from_matrix_market(path, {DType::f32, DeviceKind::cpu, {}});
    });
  }
}

TEST_CASE("matrix market: a byte-order mark, tabs, blank lines and Fortran's exponents") {
  const std::string text =
      "\xef\xbb\xbf" +
      general("2\t2\t4\n1\t1\t1.5D+02\n% note\n+1 2 +.5d-1\n2 1 1e-999\n2 2 -Inf\n\n \t\n");
  CHECK(text_of(parse_matrix_market(text)) == "150 0.05; 0 -inf");
  CHECK(
      parse_matrix_market("%%MatrixMarket matrix array real skew-symmetric\n1 1\n").list().empty());
}

TEST_CASE("matrix market: SciPy's unsigned field, values in a pattern, and indices as reals") {
  const auto read = [](std::string_view field, std::string_view rest) {
    return text_of(parse_matrix_market(
        concat("%%MatrixMarket matrix coordinate ", field, " general\n", rest)));
  };
  CHECK(read("unsigned-integer", "1 2 1\n1 2 7\n") == "0 7");
  CHECK(read("pattern", "1 2 2\n1 1\n1 2 3.5\n") == "1 1");
  CHECK(read("real", "1.0 2.0 1.0\n1.0e+00 2.0 7\n") == "0 7");
}

TEST_CASE("matrix market: gzip is read and written") {
  const TemporaryFolder folder;
  const std::string here = concat("cd '", folder.path().string(), "' && ");
  const auto read = [&](const char* name) {
    return detail::HostMatrix::from_matrix_market(folder.path() / name,
                                                  {DType::f32, DeviceKind::cpu, {}});
  };
  write_file(folder.path() / "a.mtx", contents_of(fixture("tridiagonal.mtx")));
  expect(here + "gzip --keep a.mtx", 0);
  read("a.mtx").save_matrix_market(folder.path() / "plain.mtx");
  read("a.mtx.gz").save_matrix_market(folder.path() / "packed.mtx.gz");
  expect(here + "gzip -dc packed.mtx.gz | cmp - plain.mtx", 0);

  const std::string packed = contents_of(folder.path() / "a.mtx.gz");
  write_file(folder.path() / "cut.mtx.gz", packed.substr(0, packed.size() - 5));
  check_error(ErrorCode::invalid_argument, {"cut.mtx.gz", "truncated"},
              [&] { read("cut.mtx.gz"); });
  check_error(ErrorCode::invalid_argument, {"b.mtx.bz2", "use .gz"},
              [&] { read("a.mtx").save_matrix_market(folder.path() / "b.mtx.bz2"); });
  CHECK_FALSE(std::filesystem::exists(folder.path() / "b.mtx.bz2"));
}

TEST_CASE("matrix market: a huge claim is refused from the header") {
  check_refused(general("9 9 4000000000000\n1 1 1\n"), {"line 2", "entries are too many"});
  check_refused(general("2000000000 2000000000 1\n1 1 1\n"), {"line 2", "too large"});
  check_refused(general("99999999999999999999 1 0\n"), {"line 2", "out of range"});
  check_refused("%%MatrixMarket matrix array real general\n60000000 60000000\n1\n", {"too many"});
}

TEST_CASE("matrix market: other mistakes") {
  check_refused("", {"line 1", "banner"});
  check_refused(std::string("\xff\xfe%\0%\0", 6), {"not UTF-8", "UTF-16"});
  check_refused("%%MatrixMarket matrix\x01", {"\"matrix?\", but must be one of"});
  check_refused(general("1 1 1\n1 1 1 2\n"), {"line 3", "should end before \"2\""});
  check_refused(general("1 1 1\n1.5 1 1\n"), {"line 3", "not a whole number"});
  check_refused(general("1 1 1\n1 1 1,5\n"), {"line 3", "not a number"});
  check_refused(general("1 1 1\n1 1 1e999\n"), {"line 3", "range of a double"});
  check_refused("%%MatrixMarket matrix coordinate real symmetric\n2 3 0\n", {"line 2", "square"});
  check_refused("%%MatrixMarket matrix array pattern general\n1 1\n", {"line 1", "needs values"});
}

DEVICE_TEST("sparse files: both formats give back the same bits") {
  const TemporaryFolder folder;
  std::mt19937_64 random(1);
  std::vector<float> dense(70 * 50);
  for (float& value : dense) {
    if (random() % 50 == 0)
      value = std::ldexp(std::normal_distribution<float>()(random),
                         static_cast<int>(random() % 200) - 100);
  }
  const auto a = BlockSparse<float>::from_dense(
      stream, TensorView<float>(Device::cpu(), dense.data(), {70, 50}),
      {.tile = 16, .order = TileOrder::morton});
  a.save(stream, folder.path() / "a");
  a.save_matrix_market(stream, folder.path() / "a.mtx");
  const auto loaded = BlockSparse<float>::load(stream, folder.path() / "a");
  CHECK(loaded.to_dense(stream) == dense);
  CHECK(loaded.pattern().order() == TileOrder::morton);
  CHECK(BlockSparse<float>::from_matrix_market(stream, folder.path() / "a.mtx").to_dense(stream) ==
        dense);
  check_error(ErrorCode::invalid_argument, {"a.mtx", "Matrix Market"},
              [&] { BlockSparse<float>::load(stream, folder.path() / "a.mtx"); });
  check_error(ErrorCode::invalid_argument, {"could not read", "absent"},
              [&] { BlockSparse<float>::load(stream, folder.path() / "absent"); });
}

DEVICE_TEST("sparse files: a matrix saved in format 1 still loads") {
  const auto a = BlockSparse<float>::load(stream, fixture("block-sparse-1"));
  CHECK(a.shape() == Dims{20, 40});
  CHECK(a.pattern().tile() == 16);
  const Coo<float> entries = a.to_coo(stream);
  CHECK(entries.rows == std::vector<std::int64_t>{1, 19});
  CHECK(entries.columns == std::vector<std::int64_t>{39, 2});
  CHECK(entries.values == std::vector<float>{1.5, -2});
}

TEST_CASE("sparse files: damage and newer formats are refused") {
  const std::string file = contents_of(fixture("block-sparse-1"));
  const auto check_damage = [](const std::string& bytes, std::string_view cause) {
    check_error(ErrorCode::invalid_argument, {cause}, [&] { decode_matrix(bytes); });
  };
  for (std::size_t i = 0; i < file.size(); i += 7) {
    check_damage(file.substr(0, i), "");
    std::string flipped = file;
    flipped[i] ^= 4;
    check_damage(flipped, "");
  }
  check_damage(file.substr(0, file.size() - 1), "truncated or damaged");
  check_damage("structjit-block-sparse 2 0\n", "a newer one is needed");
  check_damage(ops::block_sparse::with_first_line(
                   R"({"rows":9,"columns":9,"tile":128,"tiles":2000000000,"dtype":"f32"})"
                   "\n"),
               "2000000000 tiles need");
}

TEST_CASE("sparse files: a save that fails leaves what was there") {
  const TemporaryFolder folder;
  const auto a = detail::HostMatrix::load(fixture("block-sparse-1"));
  write_file(folder.path() / "old", "precious");
  const auto before = files_under(folder.path());

  // A limit on the size of files stands in for a full disk.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const char* name : {"old", "new", "absent/new"}) {
    check_error(ErrorCode::invalid_argument, {"could not write", name}, [&] {
      const std::shared_ptr<void> restore(nullptr, [&](void*) { setrlimit(RLIMIT_FSIZE, &usual); });
      setrlimit(RLIMIT_FSIZE, &small);
      a.save(folder.path() / name);
    });
  }
  std::signal(SIGXFSZ, handler);
  CHECK(files_under(folder.path()) == before);
}
