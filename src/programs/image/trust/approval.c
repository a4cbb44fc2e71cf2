/* The check at each launch: whether one of image.keys signed this image. */
#include "base/text.h"
#include "programs/image/commands.h"
#include "programs/image/trust/claim.h"
#include "programs/image/trust/keys.h"
#include "programs/image/trust/signatures.h"

/* In rising order of how much it tells the operator. */
enum lease {
	UNSIGNED,
	UNREADABLE,
	BY_ANOTHER_KEY,
	NO_APPROVAL,
	OF_ANOTHER_IMAGE,
	APPROVED
};

struct finding {
	enum lease lease;
	struct digest subject, fingerprint;
	const char *key;
};

static struct finding check_record(const json_t *record, const struct image *image,
				   const struct key *key)
{
	AUTO(claim_free) struct claim claim = { 0 };
	if (!claim_read(record, image, &claim))
		return (struct finding){ UNREADABLE };
	if (!key_verifies(key, &claim.covers, slice_of(&claim.signature)))
		return (struct finding){ BY_ANOTHER_KEY };
	if (!claim.is_approval)
		return (struct finding){ NO_APPROVAL };
	return (struct finding){ stands_for(&claim.subject, image) ? APPROVED : OF_ANOTHER_IMAGE,
				 claim.subject, key->fingerprint };
}

static int refuse(const struct finding *best, struct error *err)
{
	static const char *const causes[] = {
		[UNSIGNED] = "it is not signed",
		[UNREADABLE] =
			"its signatures are damaged, or a newer version of cordon stored them",
		[BY_ANOTHER_KEY] = "it is signed, but by none of those keys",
		[NO_APPROVAL] = "one of those keys made an attestation, which approves nothing",
	};
	if (best->lease == OF_ANOTHER_IMAGE)
		error_format(err, 0, "its signature by %s is for another image, %s", best->key,
			     best->subject.text);
	else
		error_format(err, 0, "%s", causes[best->lease]);
	return fail_adding(err, "`cordon image sign` approves an image");
}

int check_signature(const struct image *image, char **keys, struct error *err)
{
	json_auto_t *records = signatures_load(image->dir);
	struct finding best = { UNSIGNED };
	/* It goes on after a match, so that a bad key in the list never goes unseen. */
	for (; *keys; keys++) {
		AUTO(key_free) struct key key = { 0 };
		if (key_read_public(*keys, &key, err) < 0)
			return fail_within(err, "the key %s is of no use", *keys);
		for (size_t i = 0; best.lease != APPROVED && i < json_array_size(records); i++) {
			struct finding found =
				check_record(json_array_get(records, i), image, &key);
			found.key = *keys;
			if (found.lease > best.lease)
				best = found;
		}
	}
	if (best.lease != APPROVED)
		return refuse(&best, err);
	json_auto_t *answer = json_pack("{sossss}", "key", json_text(best.key), "fingerprint",
					best.fingerprint.text, "digest", best.subject.text);
	json_print(answer);
	return 0;
}
