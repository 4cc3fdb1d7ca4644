// The load and store accessors of one operand, whatever its dtype, strides and alignment. `at` counts elements from
// the operand's start, and a packet is four elements along the operand's packet axis.
//
//   load4_NAME(at)                 load_NAME(at)
//   store4_NAME(at, count, values) store_NAME(at, value)
//
// A load needs no guard: WebGPU keeps it within the binding, and what lies past an edge is merely
// arbitrary. A store writes the first `count` elements, and never disturbs their neighbours.
// Where the binding's unit is the packet, single elements can only be loaded, and only whole words.
#let dtype = ${name}.dtype
#let bytes = ${name}.bytes
#let packing = ${name}.packing
#let unit = ${name}.unit
#let type = ${name}.type
#let is_narrow = type == "f32" && bytes < 4

#if unit == "position"
/// Not memory, but each element's own number, as far as 32 bits hold it.
fn load4_${name}(at: u32) -> vec4u {
  return p.${name}_start + at + p.${name}_step * vec4u(0, 1, 2, 3);
}

fn load4_${name}_high(at: u32) -> vec4u {
  return p.${name}_high + vec4u(load4_${name}(at) < vec4u(p.${name}_start));
}
#else
  #let buffer = "buffer${${name}.binding}"
  #let per_word = 4 / bytes
  #let mask = (1 << 8 * bytes) - 1

fn decode_${name}(bits: u32) -> ${type} {
  #if is_narrow
  return from_${dtype}(bits);
  #elif dtype == "bool"
  // A file or another library may hold any byte for true.
  return ${type}(bits != 0);
  #else
  return bitcast<${type}>(bits);
  #end
}

  #if unit != "packet"
fn load_${name}(at: u32) -> ${type} {
  let index = p.${name}_start + at;
    #if unit == "f16"
  return f32(${buffer}[index]);
    #else
      #if unit == "atomic"
  let word = atomicLoad(&${buffer}[index / ${per_word}]);
      #else
  let word = ${buffer}[index / ${per_word}];
      #end
  return decode_${name}((word >> (index % ${per_word} * ${8 * bytes})) & ${mask}u);
    #end
}
  #elif bytes == 4
fn load_${name}(at: u32) -> ${type} {
  let index = p.${name}_start + at;
  return decode_${name}(${buffer}[index / 4][index % 4]);
}
  #end

  #if unit == "packet"
fn load_words_${name}(at: u32) -> ${${name}.packet} { return ${buffer}[(p.${name}_start + at) / 4]; }

fn decode4_${name}(words: ${${name}.packet}) -> vec4<${type}> {
    #if bytes == 4
  return bitcast<vec4<${type}>>(words);
    #elif dtype == "float16"
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
    #elif dtype == "bfloat16"
  return bitcast<vec4f>((words.xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000u));
    #elif is_narrow
  return vec4f(from_${dtype}(words), from_${dtype}(words >> 8), from_${dtype}(words >> 16),
               from_${dtype}(words >> 24));
    #elif dtype == "bool"
  return vec4<${type}>((vec4u(words) & (vec4u(0xffu) << vec4u(0, 8, 16, 24))) != vec4u());
    #elif bytes == 2
  return (words.xxyy >> vec4u(0, 16, 0, 16)) & vec4u(0xffffu);
    #else
  return vec4<${type}>((vec4u(words) >> vec4u(0, 8, 16, 24)) & vec4u(0xffu));
    #end
}
  #end

fn load4_${name}(at: u32) -> vec4<${type}> {
  #if unit == "packet"
  return decode4_${name}(load_words_${name}(at));
  #elif packing == "repeated"
  return vec4(load_${name}(at));
  #else
  let step = p.${name}_step;
  return vec4(load_${name}(at), load_${name}(at + step), load_${name}(at + 2 * step),
              load_${name}(at + 3 * step));
  #end
}

  #if ${name}.is_written
fn encode_${name}(value: ${type}) -> u32 {
    #if is_narrow
  return ${dtype}_bits(value);
    #else
  return bitcast<u32>(value) & ${mask}u;
    #end
}

    #if unit != "packet"
fn store_${name}(at: u32, value: ${type}) {
  let index = p.${name}_start + at;
  let bits = encode_${name}(value);
      #if unit == "f16"
  ${buffer}[index] = f16(from_float16(bits));
      #elif unit == "atomic"
  // Others may change the rest of the word meanwhile, but nobody else changes these bits.
  let word = &${buffer}[index / ${per_word}];
  let shift = index % ${per_word} * ${8 * bytes};
  atomicXor(word, (((atomicLoad(word) >> shift) ^ bits) & ${mask}u) << shift);
      #else
  ${buffer}[index] = bits;
      #end
}
    #end

    #if packing == "contiguous"
fn words_of_${name}(values: vec4<${type}>) -> ${${name}.packet} {
      #for i in 4
  let bits${i} = encode_${name}(values[${i}]);
      #end
      #if bytes == 4
  return vec4u(bits0, bits1, bits2, bits3);
      #elif bytes == 2
  return vec2u(bits0 | (bits1 << 16), bits2 | (bits3 << 16));
      #else
  return bits0 | (bits1 << 8) | (bits2 << 16) | (bits3 << 24);
      #end
}
    #end

fn store4_${name}(at: u32, count: u32, values: vec4<${type}>) {
    #if unit == "packet"
  ${buffer}[(p.${name}_start + at) / 4] = words_of_${name}(values);
    #else
      #if unit == "atomic" && packing == "contiguous"
  // Only the last packet of a row shares a word with anything else.
  if (count >= 4) {
    let first = (p.${name}_start + at) / ${per_word};
    let words = vec2u(words_of_${name}(values));
        #for i in bytes
    atomicStore(&${buffer}[first + ${i}], words[${i}]);
        #end
    return;
  }
      #end
  store_${name}(at, values.x);
      #if packing != "repeated"
        #for i in 3
  if (count > ${i + 1}) {
    store_${name}(at + ${i + 1} * p.${name}_step, values[${i + 1}]);
  }
        #end
      #end
    #end
}
  #end
#end
