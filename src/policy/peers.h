/* The members of a run's private network: its peers, and the sandbox itself. */
#pragma once

#include "policy/policy.h"

#define DEFAULT_NETWORK "default"
enum {
	MOST_PEERS = 32,
	MOST_MEMBERS = MOST_PEERS + 1,
	MOST_ALIASES = 16,
	MOST_NETWORKS = 16
};

/* Member 0 is the sandbox itself, and the peers follow in their order. */
static inline size_t member_count(const struct policy *policy)
{
	return policy->peers.len + 1;
}

static inline const struct peer *member_at(const struct policy *policy, size_t index)
{
	return index ? &policy->peers.at[index - 1] : &policy->self;
}

/* Its index, or -1. Aliases do not count. */
int member_named(const struct policy *policy, const char *name);
/* Its name, host name and aliases, in lower case and each once. */
string_list member_names(struct arena *arena, const struct peer *member);
/* Whether the first member may connect to the second, which is another. */
bool member_reaches(const struct policy *policy, size_t from, size_t to);
/* A bit for each member that must be ready before this one starts. */
uint64_t member_waits_for(const struct policy *policy, size_t index);
static inline bool peers_reach_out(const struct policy *policy)
{
	return vec_any(peer, &policy->peers, peer->allow.len);
}

/* A server that listens at its host's name must be reachable, so a member's is its own. */
static inline const char *policy_hostname(const struct policy *policy)
{
	const struct peer *self = &policy->self;
	return self->hostname ? self->hostname : self->name ? self->name : "cordon";
}

/* Also for a peer's own policy, which lists none. */
static inline bool policy_is_among_peers(const struct policy *policy)
{
	return policy->peers.len || policy->is_of_peer;
}

/* Whether anything must start or pass before the work does. */
static inline bool policy_has_members(const struct policy *policy)
{
	return policy->peers.len || policy->self.argv.len || policy->self.ready.len;
}
