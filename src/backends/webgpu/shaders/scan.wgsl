// A team of `members` threads goes along one segment, and each holds `items` neighbouring elements
// at a time. If it `reduces`, it writes only that segment's total. Otherwise it starts from the
// scanned totals of the segments before.
#if dtype == "int64"
  #include "i64.wgsl"
alias Value = Wide;

fn identity() -> Value {
  #if kind == "sum" || kind == "prod"
  return Wide(${kind == "prod"}, 0);
  #elif kind == "max"
  return Wide(0, sign_bit);
  #else
  return ~Wide(0, sign_bit);
  #end
}

fn combined(a: Value, b: Value) -> Value {
  #if kind == "sum"
  return sum_of(a, b);
  #elif kind == "prod"
  return multiply_i64(a, b);
  #else
  return ${kind}imum_i64(a, b);
  #end
}

fn load(at: Offsets) -> Value {
  #if input_words == 2
  return Wide(load_input0(at.input0), load_input1(at.input1));
  #else
  return i64_of_i32(load_input0(at.input0));
  #end
}
#else
  #include "functions.wgsl"
  #if dtype == "float32"
alias Value = f32;
  #else
alias Value = i32;
  #end

fn identity() -> Value {
  #if kind == "sum" || kind == "prod"
  return Value(${kind == "prod"});
  #elif dtype == "int32"
  return bitcast<i32>(sign_bit - ${kind == "min"});
  #elif kind == "min"
  return infinity();
  #else
  return minus_infinity();
  #end
}

fn combined(a: Value, b: Value) -> Value {
  #if kind == "sum"
  return a + b;
  #elif kind == "prod"
  return a * b;
  #elif dtype == "int32"
  return ${kind}(a, b);
  #elif kind == "logsumexp"
  let greater = maximum_f32(a, b);
  let excess = logarithm_of_one_plus(exponential(-abs(a - b)));
  return select(greater, greater + excess, is_finite(a) & is_finite(b));
  #else
  return ${kind}imum_f32(a, b);
  #end
}

fn load(at: Offsets) -> Value { return load_input0(at.input0); }
#end

var<workgroup> exchange: array<Value, ${threads}>;

/// Takes the totals of the team's members into `carry`, and returns what it was before this one's.
fn pass_on(thread: u32, total: Value, carry: ptr<function, Value>) -> Value {
  let member = thread % p.members;
  var inclusive = total;
  exchange[thread] = inclusive;
  workgroupBarrier();
  for (var distance = 1u; distance < p.members; distance *= 2) {
    if (member >= distance) {
      inclusive = combined(exchange[thread - distance], inclusive);
    }
    workgroupBarrier();
    exchange[thread] = inclusive;
    workgroupBarrier();
  }
  var before = *carry;
  if (member > 0) {
    before = combined(before, exchange[thread - 1]);
  }
  *carry = combined(*carry, exchange[thread - member + p.members - 1]);
  workgroupBarrier();
  return before;
}

fn offsets_of(row: Offsets, turn: u32) -> Offsets {
  return plus(row, along_column(select(turn, p.column_count - 1 - turn, p.reverse != 0)));
}

fn run(group: u32, thread: u32) {
  // Neighbouring teams take neighbouring rows.
  let team = group * (${threads}u / p.members) + thread / p.members;
  let member = thread % p.members;
  let segment = team / p.row_count;
  let row = along_row(team % p.row_count);
  let end = select(0u, p.column_count, segment < p.segments);
  let total_at = team % p.row_count * p.segments + segment;

  var carry = identity();
#if has_segments && !reduces
  if (segment > 0) {
  #if dtype == "int64"
    carry = Wide(load_totals(2 * total_at - 2), load_totals(2 * total_at - 1));
  #else
    carry = bitcast<Value>(load_totals(total_at - 1));
  #end
  }
#end
  for (var done = 0u; done < p.share; done += p.members * ${items}) {
    let first = segment * p.share + done + member * ${items};
    var total = identity();
#for i in items
    total = combined(total, select(identity(), load(offsets_of(row, first + ${i})), first + ${i} < end));
    let held${i} = total;
#end
    let before = pass_on(thread, total, &carry);
#if !reduces
  #for i in items
    if (first + ${i} < end) {
      let at = offsets_of(row, first + ${i});
      let value = combined(before, held${i});
    #if dtype == "int64"
      store_output0(at.output0, value.x);
      store_output1(at.output1, value.y);
    #else
      store_output0(at.output0, value);
    #end
    }
  #end
#end
  }
#if reduces
  if (member == 0 && end > 0) {
  #if dtype == "int64"
    store_totals(2 * total_at, carry.x);
    store_totals(2 * total_at + 1, carry.y);
  #else
    store_totals(total_at, bitcast<u32>(carry));
  #end
  }
#end
}
