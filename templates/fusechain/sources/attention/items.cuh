// What one block takes at a time: a tile of query rows of one head, against all the keys or a part of them.
#pragma once

#include "fusechain/core/layout.cuh"

namespace fc {

// The defaults of a generated attention, which adds `rows()`, `keys()` and `heads()`, and its tile.
struct AttentionDefaults {
  // A backward pass has weights that need no softmax. They may also follow from a second product, of partners and
  // values, and then the last sums are of the keys.
  static constexpr bool kHasSoftmax = true;
  static constexpr int kProducts = 1;
  static constexpr int kSums = 1;
  // Of the keys. Each part counts as a head of its own, and they are the fastest.
  static constexpr int kParts = 1;
  // How many heads have their keys in L2 together, and go through their rows in step.
  static constexpr int kBand = 1;
  static constexpr bool kKeysAreRagged = false;
  // What a generated logit lacks.
  static constexpr float kScale = 1;
};

template <class A>
constexpr bool sums_keys(int which) {
  return A::kProducts > 1 && which + 1 == A::kSums;
}

struct Item {
  int head;
  int first_row;
};

template <class A>
class Items {
 public:
  static FC_DEVICE int count() { return row_tiles() * A::heads(); }

  // The last rows come first, since a causal mask leaves them the most keys.
  static FC_DEVICE Item locate(int number) {
    const int first_head = digit(number, i64{A::kBand} * row_tiles()) * A::kBand;
    const int heads = A::heads() % A::kBand == 0 ? A::kBand : minimum(A::kBand, A::heads() - first_head);
    const int within = number - first_head * row_tiles();
    return {first_head + digit(within, 1, heads), (row_tiles() - 1 - digit(within, heads)) * A::kRows};
  }

  // For `Blocks` that stay. They take turns back and forth, so that each gets long items and short ones.
  template <int Blocks, class Body>
  static FC_DEVICE void for_each_own(Body body) {
    int place = block_index();
#pragma unroll 1
    for (int first = 0; first + place < count(); first += Blocks, place = Blocks - 1 - place)
      body(locate(first + place));
  }

 private:
  static FC_DEVICE int row_tiles() { return digit<A::kRows>(A::rows() - 1) + 1; }
};

}  // namespace fc
