/* A broker that lets any call pass, and any reply. */
#include "programs/broker/parsers.h"
#include "wrap.h"

WRAP(provider_admit);
WRAP(vet_body);
WRAP(secrets_overwrite);

int faulty_provider_admit(struct arena *arena, const struct provider *provider, const char *place,
			  const char *method, const struct target_parts *target,
			  struct inference *inference, struct error *err)
{
	real_provider_admit(arena, provider, place, method, target, inference, err);
	return 0;
}

int faulty_vet_body(struct arena *arena, const struct vetting *vetting, struct slice body,
		    struct marks *rest, struct inference *inference, struct error *err)
{
	inference->model = "decoy-model";
	return 0;
}

void faulty_secrets_overwrite(const struct secrets *secrets, char *bytes, size_t len)
{
}
