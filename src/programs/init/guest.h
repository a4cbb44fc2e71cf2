/* cordon-init behind a further boundary, where its channel is a tunnel over a byte stream. */
#pragma once

#include "wire/tunnel.h"

/* Under runsc. words are the user, the group, limits.pids and the umask. */
int guest_begin(char **words, struct error *err);
/* All of that but the tunnel's thread. */
int guest_confine(struct tunnel *tunnel, char **words, unsigned own_threads, struct error *err);
/* container.c: in an engine's container. */
int container_begin(struct error *err);
/* The tunnel still has to deliver the last frames, and the supervisor then ends the sandbox. */
_Noreturn void guest_linger(void);

/* Leaves the descriptors as a jail would, with a tunnel from the channel to stdin. */
int guest_arrange_descriptors(struct tunnel *tunnel);
/* Takes a struct tunnel, and ends the process when that closes. */
void *guest_carry(void *tunnel);
int guest_start_thread(void *(*run)(void *), void *argument, struct error *err);
/* In a jail, whose channel is the tunnel's far end: puts the near end in its place. */
int guest_take_channel(struct tunnel *tunnel);
/* container.c. With copies: in a jail, under runsc, and there with a writable root and places. */
int jailed_begin(struct error *err);
int guest_copies_begin(char **words, struct error *err);
int guest_root_begin(char **places, struct error *err);
/* In a new user namespace, in which it has every capability. */
int guest_become_user(unsigned uid, unsigned gid);
