jail_sources = files(
  '../policy/system_files.c',
  'cgroup.c',
  'contents.c',
  'identity.c',
  'image_root.c',
  'jail.c',
  'landlock.c',
  'mounts.c',
  'netlink.c',
  'netns.c',
  'own_root.c',
  'peer_nat.c',
  'shares.c',
  'subordinate.c',
  'sysfs.c',
  'view.c',
)

confine_sources = files(
  'cgroup_locate.c',
  'helper.c',
  'overlay.c',
  'reguard.c',
  'reguard_inside.c',
  'reguard_stale.c',
  'scope.c',
  'subordinate_range.c',
)
