"""Fine-tunes a causal language model with the Hugging Face Trainer, saving checkpoints as it goes."""

import argparse

import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--model", help="a pretrained model; the default is a tiny random one")
parser.add_argument("--keep", type=int, default=1, help="how many checkpoints")
parser.add_argument("--resume", help="a checkpoint")
args = parser.parse_args()

transformers.set_seed(0)
if args.model:
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model)
else:
    config = transformers.GPT2Config(vocab_size=100, n_positions=32, n_embd=32, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (22, 16))]
settings = transformers.TrainingArguments(
    args.output,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    num_train_epochs=2,
    warmup_steps=2,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=5,
    save_steps=4,
    save_total_limit=args.keep,
    save_only_model=bool(args.model),
    report_to=[],
    disable_tqdm=True,
    use_cpu=True,
)
trainer = transformers.Trainer(model, settings, train_dataset=rows, eval_dataset=rows[:4])
trainer.train(args.resume)
print("losses", [entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
