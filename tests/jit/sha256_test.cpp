#include "jit/sha256.hpp"

#include "support/catch.hpp"

namespace fusechain::jit {

TEST_CASE("sha256 gives the standard's digests") {
  CHECK(sha256("") == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  CHECK(sha256("abc") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq") ==
        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(sha256(std::string(1000000, 'a')) == "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST_CASE("sha256 pads every length and takes every byte") {
  std::string message;
  std::string digests;
  for (int byte = 255; byte >= 0; --byte) {
    message += static_cast<char>(byte);
    digests += sha256(message);
  }
  // From Python's hashlib.
  CHECK(sha256(digests) == "ca06cd6455ce6849409eaf0675eaadbc807299f0f049841693712eea8f6fd5e0");
}

}  // namespace fusechain::jit
