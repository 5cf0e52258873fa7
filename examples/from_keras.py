"""Converts a Keras model to int8, and writes keras.tflite. Put your own model and samples in the place of these."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

model = keras.Sequential(
    [
        keras.Input((128, 6)),
        keras.layers.Conv1D(16, 5, activation="relu"),
        keras.layers.MaxPooling1D(2),
        keras.layers.Conv1D(16, 3, dilation_rate=2, padding="causal", activation="elu"),
        keras.layers.LayerNormalization(),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(4, activation="softmax"),
    ]
)
samples = np.random.default_rng(0).random((100, 1, 128, 6), np.float32)

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([sample] for sample in samples)
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
converter.inference_input_type = converter.inference_output_type = tf.int8
Path("keras.tflite").write_bytes(converter.convert())
