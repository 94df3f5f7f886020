#include "cli/npy.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <fusechain/error.hpp>

#include "cli/npz.hpp"
#include "files.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::test {
namespace {

using Values = std::vector<double>;

std::string npy_file(const std::string& header, const std::string& data = "", char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

std::string dictionary(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }  \n";
}

template <class T>
std::string bytes_of(const std::vector<T>& values, bool big_endian = false) {
  std::string bytes;
  for (const T& value : values) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    if (big_endian) std::reverse(bytes.end() - sizeof value, bytes.end());
  }
  return bytes;
}

cli::Array read_npy_bytes(const std::string& bytes, std::optional<DType> dtype = std::nullopt) {
  const TemporaryFolder folder;
  write_file(folder.path() / "a.npy", bytes);
  cli::NpyReader reader(folder.path() / "a.npy");
  return reader.read(dtype ? TensorSpec(*dtype, reader.spec().shape()) : reader.spec());
}

TEST_CASE("every version, width and byte order of .npy is read") {
  const char version = GENERATE(1, 2, 3);
  const bool big = GENERATE(false, true);
  const auto read = [&](const std::string& code, const std::string& data) {
    return read_npy_bytes(npy_file(dictionary((big ? ">" : "<") + code, "(2,)"), data, version));
  };
  const cli::Array halves = read("f2", bytes_of<std::uint16_t>({0x3e00, 0xc000}, big));
  CHECK(halves.spec() == TensorSpec(f16, {2}));
  CHECK(values_of(halves) == Values{1.5, -2});
  CHECK(values_of(read("f4", bytes_of<float>({1.5, -2}, big))) == Values{1.5, -2});
  const cli::Array doubles = read("f8", bytes_of<double>({0.1, -2}, big));
  CHECK(doubles.spec() == TensorSpec(f32, {2}));
  CHECK(values_of(doubles) == Values{0.1F, -2});
  CHECK(values_of(read("f16", bytes_of<long double>({1.5, -2}, big))) == Values{1.5, -2});
}

TEST_CASE("integers of every width that are read as f32 are rounded once") {
  const bool big = GENERATE(false, true);
  const auto read = [&]<class T>(const std::string& code, const std::vector<T>& values) {
    return values_of(
        read_npy_bytes(npy_file(dictionary((big ? ">" : "<") + code, "(2,)"), bytes_of(values, big)), f32));
  };
  CHECK(read("i1", std::vector<std::int8_t>{-128, 127}) == Values{-128, 127});
  CHECK(read("u1", std::vector<std::uint8_t>{255, 2}) == Values{255, 2});
  CHECK(read("i2", std::vector<std::int16_t>{-32768, 2049}) == Values{-32768, 2049});
  CHECK(read("u2", std::vector<std::uint16_t>{65535, 0}) == Values{65535, 0});
  CHECK(read("i4", std::vector<std::int32_t>{-7, (1 << 24) + 1}) == Values{-7, 0x1p24});
  CHECK(read("u4", std::vector<std::uint32_t>{UINT32_MAX, 1}) == Values{0x1p32, 1});
  // Just past a tie, by less than a double can tell.
  CHECK(read("i8", std::vector<std::int64_t>{INT64_MIN, (1LL << 60) + (1LL << 36) + 1}) ==
        Values{-0x1p63, 0x1p60 + 0x1p37});
  CHECK(read("u8", std::vector<std::uint64_t>{UINT64_MAX, 3}) == Values{0x1p64, 3});
}

TEST_CASE("integers are read exactly, into the narrowest dtype that holds their width") {
  const bool big = GENERATE(false, true);
  const auto check = [&]<class T>(const std::string& code, DType dtype, const std::vector<T>& values) {
    CAPTURE(code);
    const cli::Array array =
        read_npy_bytes(npy_file(dictionary((big ? ">" : "<") + code, "(2,)"), bytes_of(values, big)));
    CHECK(array.spec().dtype() == dtype);
    CHECK(integers_of(array) == std::vector<std::int64_t>(values.begin(), values.end()));
  };
  check("i1", int8, std::vector<std::int8_t>{-128, 127});
  check("u1", uint8, std::vector<std::uint8_t>{255, 2});
  check("i2", int32, std::vector<std::int16_t>{-32768, 2049});
  check("u2", int32, std::vector<std::uint16_t>{65535, 0});
  check("i4", int32, std::vector<std::int32_t>{INT32_MIN, (1 << 24) + 1});
  check("u4", int64, std::vector<std::uint32_t>{UINT32_MAX, 1});
  check("i8", int64, std::vector<std::int64_t>{INT64_MIN, (1LL << 60) + 1});
  check("u8", int64, std::vector<std::uint64_t>{INT64_MAX, 3});
}

TEST_CASE("an integer that its dtype cannot hold is refused") {
  const auto read = [](const std::string& code, std::int64_t bits, DType dtype) {
    return read_npy_bytes(npy_file(dictionary(code, "()"), bytes_of<std::int64_t>({bits})), dtype);
  };
  CHECK_THROWS_WITH(read("<u8", -1, int64), ContainsSubstring("a.npy': the element 18446744073709551615 does not fit"));
  CHECK_THROWS_WITH(read("<i8", 128, int8), ContainsSubstring("the element 128 does not fit int8"));
  CHECK_THROWS_WITH(read("<i8", -1, uint8), ContainsSubstring("the element -1 does not fit uint8"));
}

TEST_CASE("integers are saved in their own dtype") {
  const auto [dtype, code, value] = GENERATE(table<DType, std::string, std::int64_t>(
      {{int64, "i8", INT64_MIN + 1}, {int32, "i4", INT32_MAX}, {int8, "i1", -128}, {uint8, "u1", 255}}));
  const TemporaryFolder folder;
  cli::Array array(TensorSpec(dtype, {1}));
  array.set_integer(0, value);
  cli::write_npy(folder.path() / "a.npy", array);
  const std::string bytes = read_file(folder.path() / "a.npy");
  CHECK_THAT(bytes, ContainsSubstring(code + "', 'fortran_order'"));
  CHECK(integers_of(read_npy_bytes(bytes)) == std::vector<std::int64_t>{value});
}

/// NumPy wrote these. `single` has arr_0 = [1.5, -2], and the others have that as x, and w = [3, 4, 5] in int64.
std::string archive(const std::string& name) { return checkout() / "tests/cli/archives" / (name + ".npz"); }

Values load(const std::string& argument, const std::string& input) {
  cli::NpyReader reader(cli::open_array(argument, input));
  return values_of(reader.read(reader.spec()));
}

TEST_CASE("a member of a .npz is chosen by the input's name, by being alone, or by its own name") {
  const std::string path = archive(GENERATE("plain", "compressed", "zip64"));
  CHECK(load(path, "x") == Values{1.5, -2});
  CHECK(load(path, "w") == Values{3, 4, 5});
  CHECK(load(path + ":w", "x") == Values{3, 4, 5});
  CHECK(load(path + ":w.npy", "x") == Values{3, 4, 5});
  CHECK(load(archive("single"), "x") == Values{1.5, -2});
  CHECK_THROWS_WITH(load(path, "y"), ContainsSubstring("no array 'y': choose one of w, x, as in " + path + ":w"));
  CHECK_THROWS_WITH(load(archive("single") + ":x", "x"), ContainsSubstring("choose one of arr_0"));
}

TEST_CASE("a .npz that is cut short or altered is refused") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "a:b.npz";
  std::string bytes = read_file(archive("single"));
  write_file(path, bytes);
  REQUIRE(load(path + ":arr_0", "x") == Values{1.5, -2});
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    write_file(path, bytes.substr(0, size));
    CHECK_THROWS_AS(load(path, "x"), InputError);
  }
  bytes.at(bytes.find(bytes_of<float>({1.5, -2}))) ^= 1;
  write_file(path, bytes);
  CHECK_THROWS_WITH(load(path, "x"), ContainsSubstring("a:b.npz:arr_0") && ContainsSubstring("CRC"));
}

TEST_CASE("Fortran order, masks, single numbers and empty tensors are read") {
  const std::string eight = bytes_of<float>({0, 4, 2, 6, 1, 5, 3, 7});
  CHECK(values_of(read_npy_bytes(npy_file(dictionary("<f4", "(2, 2, 2)", "True"), eight))) ==
        Values{0, 1, 2, 3, 4, 5, 6, 7});
  CHECK(values_of(read_npy_bytes(npy_file(dictionary("<f4", "(2, 3)", "True"), eight))) == Values{0, 2, 1, 4, 6, 5});
  CHECK(values_of(read_npy_bytes(npy_file(dictionary("|b1", "(3,)"), {1, 0, 1}))) == Values{1, 0, 1});
  CHECK(values_of(read_npy_bytes(npy_file(dictionary("<f4", "()"), bytes_of<float>({7})))) == Values{7});
  CHECK(read_npy_bytes(npy_file(dictionary("<f4", "(0, 5)"))).spec() == TensorSpec(f32, {0, 5}));
}

TEST_CASE("a bad .npy file is refused by name and cause") {
  const auto check_refused = [](const std::string& bytes, const std::string& cause) {
    CAPTURE(cause);
    CHECK_THROWS_AS(read_npy_bytes(bytes), InputError);
    CHECK_THROWS_WITH(read_npy_bytes(bytes), ContainsSubstring("a.npy") && ContainsSubstring(cause));
  };
  check_refused("PK zip", "not a .npy file");
  check_refused(npy_file("{}", "", 4), "version 1 to 3, got 4.0");
  check_refused(std::string("\x93NUMPY\2\0\xff\xff\xff\xff", 12), "at most 65535 bytes");
  check_refused(npy_file("{}"), "expected descr");
  check_refused(npy_file("{'descr': [('a', '<f4')]}"), "structured");
  check_refused(npy_file(dictionary("<c8", "(1,)")), "dtype '<c8'");
  check_refused(npy_file(dictionary("<f4", "(-1,)")), "expected an extent");
  check_refused(npy_file(dictionary("<f4", "((((1))))")), "expected an extent");
  check_refused(npy_file(dictionary("<f4", "(1, 1, 1, 1, 1, 1, 1, 1, 1)")), "8");
  check_refused(npy_file(dictionary("<f4", "(4294967296, 4294967296)")), "4294967296");
  check_refused(npy_file(dictionary("<f4", "(1000000, 1000000)"), "12345678"), "ends after 2");
}

TEST_CASE("a .npy file cut at any length is refused") {
  const std::string whole = npy_file(dictionary("<f4", "(2,)"), bytes_of<float>({1, 2}));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK_THROWS_AS(read_npy_bytes(whole.substr(0, size)), InputError);
  }
}

TEST_CASE("a saved tensor is row-major, aligned and read back") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "a.npy";
  const Values values = {0, 1, 2, 3, 4, 5};
  cli::write_npy(path, array_of({bf16, {1, 2, 3}, channels_last}, values));

  const std::string bytes = read_file(path);
  CHECK_THAT(bytes, ContainsSubstring("{'descr': '<f4', 'fortran_order': False, 'shape': (1,2,3,)}"));
  CHECK(bytes.substr(127) == '\n' + bytes_of<float>({0, 1, 2, 3, 4, 5}));
  CHECK(values_of(cli::NpyReader(path).read({f16, {1, 2, 3}, channels_last})) == values);
}

TEST_CASE("a file is replaced only when its successor is complete") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "data";
  write_file(path, "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path, folder.path() / "link");

  const bool complete = GENERATE(false, true);
  {
    process::OutputFile file(folder.path() / "link");
    file.write("new");
    if (complete) file.commit();
  }
  CHECK(read_file(path) == (complete ? "new" : "old"));
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
}

}  // namespace
}  // namespace fusechain::test
