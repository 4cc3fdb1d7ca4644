#include <gtest/gtest.h>

#include <tenslet/sha256.hpp>

namespace tenslet {
namespace {

TEST(Sha256, MatchesTheStandardsExamples) {
  EXPECT_EQ(sha256(""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  EXPECT_EQ(sha256(std::string(1'000'000, 'a')),
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST(Sha256, DoesNotDependOnWhereTheMessageIsCut) {
  std::string message;
  for (int byte = 0; byte < 300; ++byte) message.push_back(static_cast<char>(byte * 7));
  for (std::size_t part = 1; part < 140; ++part) {
    Sha256 hash;
    for (std::size_t at = 0; at < message.size(); at += part) {
      EXPECT_EQ(hash.digits(), sha256(message.substr(0, at)));
      hash.append(message.substr(at, part));
    }
    EXPECT_EQ(hash.digits(), sha256(message));
  }
}

}  // namespace
}  // namespace tenslet
