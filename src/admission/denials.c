#include "admission/denials.h"

#include <inttypes.h>

#include "base/text.h"

enum {
	MOST_OF_A_KIND = 1000,
	MOST_FOR_A_HOST = 32,
	MOST_DESCRIBED = 5
};

/* Names that differ only below their last two labels share an allowance, as ports of a host do. */
static const char *family_of(const struct denial *denial)
{
	const char *last_dot = strrchr(denial->host, '.');
	if (!last_dot || text_only(last_dot + 1, DIGITS))
		return denial->host;
	const char *dot = memrchr(denial->host, '.', (size_t)(last_dot - denial->host));
	return dot ? dot + 1 : denial->host;
}

bool denials_count(struct arena *arena, struct denials *denials, const struct denial *denial)
{
	__auto_type listed = &denials->listed[denial->kind];
	const char *family = family_of(denial);
	size_t relatives = 0;
	uint64_t count = denial->count ? denial->count : 1;
	vec_each(known, listed) {
		if (text_equal(known->target, denial->target) &&
		    text_equal(known->why, denial->why)) {
			known->count += count;
			return false;
		}
		relatives += text_ends(known->host, family) && text_equal(family_of(known), family);
	}
	if (listed->len >= MOST_OF_A_KIND || relatives >= MOST_FOR_A_HOST) {
		denials->unlisted += count;
		return false;
	}
	vec_push(arena, listed,
		 (struct denial){
			 denial->kind, arena_strdup(arena, denial->host), denial->port,
			 arena_strdup(arena, denial->target), arena_strdup(arena, denial->why),
			 denial->grant ? arena_strdup(arena, denial->grant) : NULL, count });
	return true;
}

void denials_count_action(struct arena *arena, struct denials *denials,
			  const struct denied_action *action)
{
	vec_each(known, &denials->actions) {
		if (text_equal(known->capability, action->capability) &&
		    text_equal(known->target, action->target)) {
			known->count++;
			return;
		}
	}
	if (denials->actions.len < MOST_OF_A_KIND)
		vec_push(arena, &denials->actions,
			 (struct denied_action){ arena_strdup(arena, action->capability),
						 arena_strdup(arena, action->target), action->how,
						 1 });
	else
		denials->unlisted_actions++;
}

static void add_entry(json_t *list, struct denied_action entry)
{
	if (entry.count)
		json_push(list, json_pack("{sososIss}", "capability", json_text(entry.capability),
					  "target", json_text(entry.target), "count",
					  (json_int_t)entry.count, "how", entry.how));
}

json_t *denials_to_json(const struct denials *denials)
{
	static const char *const hows[] = { "connection", "lookup", "direct", "malformed" };
	json_t *list = json_array();
	array_each(listed, denials->listed)
		vec_each(denial, listed)
			add_entry(list,
				  (struct denied_action){ "unknown-host", denial->target,
							  hows[denial->kind], denial->count });
	add_entry(list,
		  (struct denied_action){ "unknown-host", "*", "unlisted", denials->unlisted });
	vec_each(action, &denials->actions)
		add_entry(list, *action);
	add_entry(list, (struct denied_action){ "*", "*", "unlisted", denials->unlisted_actions });
	return list;
}

static const char *describe(struct arena *arena, const struct denial *denial)
{
	static const char *const openings[] = { "", "a look-up of ", "a direct connection to ",
						"a request to " };
	const char *times =
		denial->count > 1 ? arena_printf(arena, " (%" PRIu64 " times)", denial->count) : "";
	const char *remedy = denial->grant ? arena_printf(arena, "; to grant it: --allow %s",
							  text_shell_word(arena, denial->grant))
					   : "";
	return arena_printf(arena, "denied %s%s%s: %s%s", openings[denial->kind], denial->target,
			    times, denial->why, remedy);
}

void denials_describe(struct arena *arena, const struct denials *denials, const char *run_id,
		      string_list *lines)
{
	uint64_t more = denials->unlisted;
	size_t described = 0;
	/* In turns, so that each kind gets a line. */
	for (size_t rank = 0; rank < MOST_OF_A_KIND; rank++) {
		array_each(listed, denials->listed) {
			if (rank >= listed->len)
				continue;
			if (described++ < MOST_DESCRIBED)
				vec_push(arena, lines, describe(arena, &listed->at[rank]));
			else
				more += listed->at[rank].count;
		}
	}
	if (more)
		list_printf(arena, lines,
			    "denied %" PRIu64 " more; `cordon init --from %s` drafts the grants",
			    more, run_id);
}
