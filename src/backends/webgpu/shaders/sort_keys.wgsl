// Sort's entries. One holds an element's position, and then a key whose words, the low one first,
// order as unsigned integers the way that the result does.
#let entry_words = 1 + key_words

alias Entry = vec${entry_words}u;

/// It comes after every element's.
const padding = Entry(0xffffffffu);

fn precedes(a: Entry, b: Entry) -> bool {
  let by_low_word = (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
#if key_words == 2
  return (a.z < b.z) | ((a.z == b.z) & by_low_word);
#else
  return by_low_word;
#end
}

#if has_input0
fn float_key(bits: u32, sign: u32, infinite: u32) -> u32 {
  let magnitude = bits & (sign - 1);
  let key = select(sign + magnitude, sign - magnitude, bits >= sign);
  return select(key, sign | (sign - 1), magnitude > infinite);
}

fn entry_at(row: u32, position: u32) -> Entry {
  let at = plus(along_row(row), along_column(position));
  let bits = load_input0(at.input0);
  #if dtype == "int64"
  return Entry(position, bits ^ p.flip, load_input1(at.input1) ^ sign_bit ^ p.flip);
  #else
    #if dtype == "float32"
  let key = float_key(bits, sign_bit, infinity_bits);
    #elif dtype == "float16"
  let key = float_key(bits, 0x8000u, 0x7c00u);
    #elif dtype == "bfloat16"
  let key = float_key(bits, 0x8000u, 0x7f80u);
    #elif dtype == "int32"
  let key = bits ^ sign_bit;
    #else
  let key = u32(bits != 0);
    #end
  return Entry(position, key ^ p.flip);
  #end
}
#elif has_level
fn entry_at(row: u32, slot: u32) -> Entry {
  var entry: Entry;
  #for i in entry_words
  entry[${i}] = load_level((row * p.length + slot) * ${entry_words} + ${i});
  #end
  return entry;
}
#end

#if has_result
fn store_entry(at: u32, entry: Entry) {
  #for i in entry_words
  store_result(at * ${entry_words} + ${i}, entry[${i}]);
  #end
}
#end

#if has_indices
/// A key has lost a zero's sign and a NaN's payload, so the element is read again.
fn store_element(row: u32, rank: u32, position: u32) {
  let source = plus(along_row(row), along_column(position));
  let at = plus(along_row(row), along_kept(rank));
  #for i in key_words
  store_output${i}(at.output${i}, load_input${i}(source.input${i}));
  #end
  store_indices(at.indices, i32(position));
}
#end
