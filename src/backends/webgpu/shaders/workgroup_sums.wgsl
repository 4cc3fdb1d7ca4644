// Adds up `sum_count` vectors of every thread, in a fixed order. Each thread calls `put_term` for each
// sum, and after a barrier `add_terms`. After a second barrier any thread may ask for a `total_of`.
// There are at least four threads to a sum.
#if threads >= 16 * sum_count && threads > 64
  #let adders = 16
#elif threads >= 8 * sum_count
  #let adders = 8
#else
  #let adders = 4
#end

var<workgroup> terms: array<array<array<vec4f, ${adders}>, ${threads / adders}>, ${sum_count}>;

fn put_term(sum: u32, thread: u32, term: vec4f) {
  terms[sum][thread / ${adders}][thread % ${adders}] = term;
}

fn add_terms(thread: u32) {
  if (thread < ${adders * sum_count}) {
    var total = vec4f();
#for i in threads / adders
    total += terms[thread / ${adders}][${i}][thread % ${adders}];
#end
    terms[thread / ${adders}][0][thread % ${adders}] = total;
  }
}

fn total_of(sum: u32) -> vec4f {
  var total = vec4f();
#for i in adders
  total += terms[sum][0][${i}];
#end
  return total;
}
