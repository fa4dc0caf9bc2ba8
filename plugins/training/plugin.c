/* Offers the optimizers and checkpoints of keyway/training.h. */
#include "training.h"

#include <keyway/plugin.h>
#include <keyway/private/services.h>

static void init(kw_scope *s) {
    static const kw_training_service service = {sizeof service,  trainable,      state_dict,       load_state_dict,
                                                sgd_new,         adamw_new,      optimizer_set_lr, optimizer_step,
                                                save_checkpoint, load_checkpoint};
    kw_provide(s, "training", &service);
}

KW_PLUGIN(.name = "training", .init = init);
