#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>

#include <tenslet/sha256.hpp>

namespace tenslet {
namespace {

using Word = std::uint32_t;
using State = std::array<Word, 8>;

constexpr std::size_t block_bytes = 64;
constexpr std::size_t length_bytes = 8;

/// The fractional parts of the square roots of the first primes.
constexpr State initial_state{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                              0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

/// The fractional parts of their cube roots.
constexpr std::array<Word, 64> round_constants{
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

std::array<Word, 64> schedule(std::string_view block) {
  std::array<Word, 64> words{};
  for (std::size_t i = 0; i < block_bytes; ++i) {
    words[i / 4] = words[i / 4] << 8 | static_cast<unsigned char>(block[i]);
  }
  for (std::size_t i = 16; i < words.size(); ++i) {
    const Word far = words[i - 15];
    const Word near = words[i - 2];
    words[i] = words[i - 16] + (std::rotr(far, 7) ^ std::rotr(far, 18) ^ far >> 3) + words[i - 7] +
               (std::rotr(near, 17) ^ std::rotr(near, 19) ^ near >> 10);
  }
  return words;
}

/// Takes in the whole blocks of `bytes`, and returns what is left over.
std::string_view absorb(State& state, std::string_view bytes) {
  for (; bytes.size() >= block_bytes; bytes.remove_prefix(block_bytes)) {
    const std::array<Word, 64> words = schedule(bytes);
    State mixed = state;
    for (std::size_t i = 0; i < words.size(); ++i) {
      const auto [a, b, c, d, e, f, g, h] = mixed;
      const Word first = h + (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) +
                         ((e & f) ^ (~e & g)) + round_constants[i] + words[i];
      const Word second =
          (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      mixed = {first + second, a, b, c, d + first, e, f, g};
    }
    for (std::size_t i = 0; i < state.size(); ++i) state[i] += mixed[i];
  }
  return bytes;
}

}  // namespace

Sha256::Sha256() : state_(initial_state) {}

void Sha256::append(std::string_view bytes) {
  size_ += bytes.size();
  const std::string_view filling = bytes.substr(0, block_bytes - pending_.size());
  pending_ += filling;
  if (pending_.size() < block_bytes) return;
  absorb(state_, pending_);
  pending_ = absorb(state_, bytes.substr(filling.size()));
}

std::string Sha256::digits() const {
  std::string tail = pending_ + '\x80';
  while ((tail.size() + length_bytes) % block_bytes != 0) tail.push_back('\0');
  const std::uint64_t bits = size_ * 8;
  for (int shift = 56; shift >= 0; shift -= 8) tail.push_back(static_cast<char>(bits >> shift));
  State state = state_;
  absorb(state, tail);

  std::string text;
  for (const Word word : state) text += fmt::format("{:08x}", word);
  return text;
}

std::string sha256(std::string_view message) {
  Sha256 hash;
  hash.append(message);
  return hash.digits();
}

}  // namespace tenslet
