// Teams: the threads of a workgroup that combine their values. A team has 2^team_bits members,
// which lie 2^team_shift threads apart.

struct TeamPosition {
  /// Counts through the whole grid.
  team: u32,
  member: u32,
  members: u32,
}

fn team_position(group: u32, thread: u32) -> TeamPosition {
  let above = thread >> p.team_shift;
  let below = thread & ((1u << p.team_shift) - 1);
  let team = group * (${threads}u >> p.team_bits) + ((above >> p.team_bits) << p.team_shift) + below;
  let members = 1u << p.team_bits;
  return TeamPosition(team, above & (members - 1), members);
}
